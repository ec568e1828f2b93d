# shellcheck shell=sh
# Prints the kernel's files about AMD's cards: for each a line "== PATH", and then its text.
# A file that a device cgroup hides has no text. For a device node, the text is the id of its group.
[ -d /sys/class/kfd/kfd/topology/nodes ] || exit 0

jr_show() {
  for jr_file; do
    [ -e "$jr_file" ] || continue
    echo "== $jr_file"
    # A queue's `gpuid` ends without a newline.
    while read -r jr_line || [ -n "$jr_line" ]; do
      printf '%s\n' "$jr_line"
      jr_line=
    done <"$jr_file"
  done 2>/dev/null
}

jr_show /sys/class/kfd/kfd/topology/nodes/*/gpu_id /sys/class/kfd/kfd/topology/nodes/*/properties
jr_show /sys/class/kfd/kfd/proc/*/vram_* /sys/class/kfd/kfd/proc/*/queues/*/gpuid
for jr_name in vendor product_name current_compute_partition gpu_busy_percent mem_info_vram_total mem_info_vram_used ras/umc_err_count; do
  jr_show /sys/bus/pci/drivers/amdgpu/*:*/"$jr_name"
done
# AMD's display controllers and accelerators on the bus. The text is the name of the driver that has one.
for jr_device in /sys/bus/pci/devices/*; do
  read -r jr_vendor <"$jr_device/vendor" || continue
  [ "$jr_vendor" = 0x1002 ] || continue
  read -r jr_class <"$jr_device/class" || continue
  case $jr_class in 0x03* | 0x12*)
    echo "== $jr_device/driver"
    jr_driver=$(readlink "$jr_device/driver")
    echo "${jr_driver##*/}"
    ;;
  esac
done 2>/dev/null
for jr_node in /dev/kfd /dev/dri/renderD*; do
  [ -e "$jr_node" ] || continue
  echo "== $jr_node"
  stat -L -c %g "$jr_node" 2>/dev/null
done
