use std::path::Path;

use super::*;
use crate::cards::{card::Card, layout::Layout};

const NVIDIA: Tool = Tool(&nvidia::NvidiaSmi);
const ILUVATAR: Tool = Tool(&iluvatar::Ixsmi);
const ASCEND: Tool = Tool(&ascend::NpuSmi);

/// Each card as `id[/ordinal] used/total [unhealthy] [busy]`.
fn brief(cards: &[Card]) -> String {
    let card = |card: &Card| {
        let number = |mib: Option<u64>| mib.map_or("?".into(), |mib| mib.to_string());
        let ordinal = if card.ordinal == card.id { String::new() } else { format!("/{}", card.ordinal) };
        let unhealthy = card.unhealthy.as_ref().map_or("", |_| " unhealthy");
        let busy = card.busy.as_ref().map_or("", |_| " busy");
        format!("{}{ordinal} {}/{}{unhealthy}{busy}", card.id, number(card.used_mib), number(card.memory_mib))
    };
    cards.iter().map(card).collect::<Vec<_>>().join("; ")
}

#[test]
fn nvidia_rows_survive_a_lost_card_and_placeholder_cells() {
    let mut cards = NVIDIA.read(
        "Unable to determine the device handle for GPU1: Unknown Error\n\
         index, name, memory.total [MiB], memory.used [MiB], pci.bus_id, ecc.errors.uncorrected.volatile.total, gpu_recovery_action\r\n\
         0, A, 40960 MiB, 3 MiB, 00:01.0, [N/A], None\r\n\
         2, A, [N/A], [N/A], 00:03.0, 2, None\n\
         3, A, 40960 MiB, 9000 MiB, 00:04.0, 0, Reboot\n",
    );
    assert_eq!(brief(&cards), "0 3/40960; 2 ?/? unhealthy; 3 9000/40960 unhealthy busy");
    nvidia::apply_processes("gpu_uuid, gpu_bus_id, pid, process_name\nGPU-x, 00:01.0, 77, train\n", &mut cards);
    nvidia::apply_minors(
        "Attached GPUs : 2\nGPU 00:01.0\n  Minor Number : 6\n\nGPU 00:03.0\n  Minor Number : N/A",
        &mut cards,
    );
    assert_eq!(
        (cards[0].busy.as_deref(), cards[0].minor, cards[1].minor),
        (Some("process 77 train is using it"), 6, 2)
    );
}

#[test]
fn ixsmi_chips_take_two_rows_and_processes_name_their_chip() {
    let cards = ILUVATAR.read(
        "| GPU  Name | Bus-Id | Clock |\n| Fan | Memory-Usage | Util |\n|====+====+====|\n\
         | 0   X 1 | 00:01.0 | 1MHz |\n| N/A  40C  N/A / N/A | 70MiB / 32768MiB | 0% |\n+---+\n\
         | 1   X 1 | 00:02.0 | 1MHz |\n| 0%  40C  9W / 99W | 80MiB / 32768MiB | 0% |\n\n\
         | Processes:   GPU Memory |\n|  GPU  PID  Process name  Usage(MiB) |\n|   1   55   python   12 |\n",
    );
    assert_eq!(brief(&cards), "0 70/32768; 1 80/32768 busy");
}

#[test]
fn utilization_is_read_from_its_own_column() {
    let iluvatar = "| 0   X 1 | 00:01.0 | 1MHz |\n| 30%  40C  9W / 99W | 80MiB / 32768MiB | 64%  Default |\n";
    let ascend = "| NPU  Name | Health | Power |\n| Chip | Bus-Id | AICore(%)  Memory-Usage(MB) |\n\
                  | 0  C | OK | 90.5 |\n| 0 | NA | 17  0 / 0  3000 / 65536 |\n";
    assert_eq!([ILUVATAR.read(iluvatar)[0].utilization, ASCEND.read(ascend)[0].utilization], [Some(64), Some(17)]);
}

#[test]
fn ascend_ids_follow_the_header_and_the_map() {
    let table = |header: &str, first: &str, second: &str| {
        format!(
            "| NPU  Name | Health | Power |\n| {header} | Bus-Id | Memory |\n\
             | 3  C | OK | 1 5 / 5 |\n| {first} | NA | 0  0 / 0  3000/ 65536 |\n\
             | 6  C | Critical | 1 0 / 0 |\n| {second} | NA | 0  0 / 0  3100 / 65536 |\n\
             | NPU  Chip | Process id | Process name | MB |\n| 3  0 | 9 |  | 1 |\n"
        )
    };
    assert_eq!(
        brief(&ASCEND.read(&table("Chip  Phy-ID", "0  6", "1  13"))),
        "6/0 3000/65536 busy; 13/1 3100/65536 unhealthy"
    );
    let mut cards = ASCEND.read(&table("Chip", "0", "0"));
    ascend::apply_map("NPU ID  Chip ID  Chip Logic ID  Chip Name\n3 0 1 C\n3 1 - Mcu\n6 0 2 C", &mut cards);
    assert_eq!(brief(&cards), "3/1 3000/65536 busy; 6/2 3100/65536 unhealthy");
}

#[test]
fn the_ascend_950_has_four_cells_and_one_id() {
    let chip = |id: u32, health: &str, used: u32| {
        format!("| {id} | Ascend950PR | {health} | 270.2  45  0 / 0 |\n|  |  | NA | 0  0  {used}  / 131072 |\n+---+\n")
    };
    let table = format!(
        "| NPU ID | Name | Health | Power(W) |\n|  |  | Bus-Id | NPU Util(%)  HBM-Usage(MB) |\n{}{}{}\
         | NPU ID | Process id | Process name | Process memory |\n| 2 | 4242 | python | 90 |\n",
        chip(0, "OK", 6300),
        chip(1, "Alarm", 5249),
        chip(2, "OK", 5249)
    );
    assert_eq!(brief(&ASCEND.read(&table)), "0 6300/131072; 1 5249/131072 unhealthy; 2 5249/131072 busy");
}

#[test]
fn an_ascend_chip_whose_row_cannot_be_read_is_not_healthy() {
    let mut cards = ASCEND.read(
        "| NPU  Name | Health | Power |\n| Chip | Bus-Id | Memory |\n\
         | 0  C | OK | 1 |\n| 0 | NA | 3000 / 65536 |\n| 1  C | OK | 1 |\n| ? | NA | 3000 / 65536 |\n",
    );
    ascend::apply_map("NPU ID  Chip ID  Chip Logic ID  Chip Name\n0 0 0 C\n1 0 1 C", &mut cards);
    assert_eq!(brief(&cards), "0 3000/65536; 1 ?/? unhealthy");
}

/// What each recording must be read as. A `!` stands before the words of a refusal.
const RECORDED: [(&str, &str); 39] = [
    ("nvidia/query-gpu-h200-idle.csv", "0 0/143771"),
    ("nvidia/query-gpu-h100-load.csv", "0 19818/81559 busy"),
    ("nvidia/query-gpu-h100-mig.csv", "0 11125/81559 unhealthy busy"),
    ("nvidia/query-gpu-h100-mig-all-fields.csv", "0 11125/81559 unhealthy busy"),
    ("nvidia/query-gpu-l40s-idle.csv", "0 0/46068"),
    ("nvidia/query-gpu-rtx4080s-idle.csv", "0 596/16376"),
    ("nvidia/query-gpu-2x-rtx4080s-noheader.csv", "0 1309/16376; 1 13625/16376 busy"),
    ("nvidia/query-gpu-requires-reset.csv", "0 0/? unhealthy"),
    ("nvidia/compute-apps-h100-idle.csv", "0 0/81559"),
    ("nvidia/compute-apps-h100-load.csv", "0 0/81559 busy"),
    ("nvidia/list-h100-mig.txt", "!GPU 0: NVIDIA H100"),
    ("nvidia/error-gpu-lost.txt", "!GPU is lost"),
    ("nvidia/error-handle-unknown.txt", "!Unknown Error"),
    ("nvidia/error-invalid-field.txt", "!not a valid field"),
    ("nvidia/error-nvml-unknown.txt", "!Failed to initialize NVML"),
    ("iluvatar/table-bi-v150s.txt", "0 114/32768"),
    ("iluvatar/table-bi-v100-timestamp.txt", "0 9/32768"),
    ("iluvatar/table-bi-v150-two-chip.txt", "0 64/32768; 1 64/32768"),
    ("iluvatar/query-gpu-mr-noheader.csv", "0 116/16384; 1 27996/32768 busy"),
    ("iluvatar/query-gpu-bi-v100-header.csv", "0 ?/32768; 1 ?/32768; 2 ?/32768; 3 ?/32768"),
    ("ascend/info-310-four-chip.txt", "3/0 2703/8192; 4/1 2867/8192; 5/2 2867/8192; 6/3 2867/8192"),
    ("ascend/info-310b4-alarm.txt", "0 3628/15609 unhealthy"),
    (
        "ascend/info-310p3-duo-in-container.txt",
        "0 35552/44278 busy; 1 35270/43693 busy; 2 1705/44278; 3 1242/43693; 4 1696/44278; 5 1246/43693; \
         6 1658/44278; 7 1265/43693",
    ),
    ("ascend/info-910a.txt", "0 0/32768; 1 0/32768; 2 0/32768; 3 0/32768; 4 0/32768; 5 0/32768; 6 0/32768; 7 0/32768"),
    ("ascend/info-910b2c-busy.txt", "0 20701/65536 busy; 1 20687/65536 busy"),
    ("ascend/info-910b4-head.txt", "0 2859/32768; 1 2659/32768"),
    ("ascend/info-910c-a3-two-chip.txt", "0 3133/65536; 1 2876/65536; 2 3116/65536; 3 10568/65536 busy"),
    (
        "ascend/map-910a.txt",
        "0 ?/? unhealthy; 1 ?/? unhealthy; 2 ?/? unhealthy; 3 ?/? unhealthy; 4 ?/? unhealthy; 5 ?/? unhealthy; 6 ?/? unhealthy; 7 ?/? unhealthy",
    ),
    ("ascend/map-910b4-subset.txt", "2/0 ?/? unhealthy; 4/1 ?/? unhealthy"),
    ("ascend/map-910c-a3-head.txt", "0 ?/? unhealthy; 1 ?/? unhealthy; 2 ?/? unhealthy; 3 ?/? unhealthy"),
    ("ascend/map-950-head.txt", "0 ?/? unhealthy"),
    ("ascend/map-310-four-chip.txt", "!NPU ID Chip ID"),
    ("ascend/list-a5-pcie.txt", "!Total Count"),
    ("ascend/usages-910a.txt", "!NPU ID"),
    ("ascend/health-ok.txt", "!Health Status : OK"),
    ("ascend/health-alarm.txt", "!Health Status : Alarm"),
    ("ascend/error-8005.txt", "!-8005"),
    ("ascend/error-8020.txt", "!-8020"),
    ("ascend/error-8020-long.txt", "!-8020"),
];

/// The recordings are other people's, so they are not in this repository.
#[test]
#[ignore = "needs $JOBRUN_CASES"]
fn recorded_output_is_read_or_refused_by_name() {
    let directory = Path::new(&std::env::var("JOBRUN_CASES").unwrap()).join("devices");
    for (name, expected) in RECORDED {
        let text = std::fs::read_to_string(directory.join(name)).unwrap();
        let tool = [NVIDIA, ILUVATAR, ASCEND]["nia".find(&name[..1]).unwrap()];
        let mut cards = tool.read(&text);
        if name.contains("map-") {
            ascend::apply_map(&text, &mut cards);
        } else if name.contains("compute-apps") {
            cards = tool.read("index, memory.total, memory.used, pci.bus_id\n0, 81559, 0, 00000000:00:09.0");
            nvidia::apply_processes(&text, &mut cards);
        }
        match expected.strip_prefix('!') {
            Some(words) => assert!(cards.is_empty() && tool.refusal(&text).reason.contains(words), "{name}"),
            None => assert_eq!(brief(&cards), expected, "{name}"),
        }
    }
}

#[test]
fn each_ascend_family_has_its_own_blocks() {
    let blocks = |name: &str, header: &str| {
        let layout = ascend::layout(header, &[Card { name: Some(name.into()), ..Card::default() }]);
        (layout.blocks, layout.is_mirrored)
    };
    assert_eq!(blocks("Ascend910", "| Chip  Phy-ID |"), (vec![2], false));
    assert_eq!(blocks("910B2C", "| Chip |"), (vec![8], true));
    assert_eq!(blocks("910B", "| Chip |"), (vec![4], false));
    assert_eq!(blocks("910ProB", "| Chip |"), (vec![4], false));
    assert_eq!(blocks("Ascend950PR", "| NPU ID |"), (vec![4], false));
    assert_eq!(blocks("Ascend950DT", "| NPU ID |"), (vec![], false));
}

#[test]
fn the_chips_of_an_ascend_inference_board_stay_together() {
    let choose = |name: &str, per_board: u32, ids: std::ops::Range<u32>, free: &[u32], count| {
        let chip = |id: u32| {
            let (board, chip) = ((id - ids.start) / per_board * 96, (id - ids.start) % per_board);
            format!("| {board}  {name} | OK | NA |\n| {chip}  {id} | 0000:01:00.0 | 0  1700 / 44278 |\n")
        };
        let table = format!(
            "| NPU  Name | Health | Power |\n| Chip  Device | Bus-Id | Memory |\n{}\
             | NPU  Chip | Process id | Process name | MB |\n| 2  0 | 9 | python | 1 |\n",
            String::from_iter(ids.clone().map(chip))
        );
        ascend::layout(&table, &ASCEND.read(&table)).choose(free, count)
    };
    assert_eq!(choose("310P3", 2, 0..4, &[1, 2, 3], 2), Some(vec![2, 3]));
    assert_eq!(choose("310P3", 1, 0..4, &[1, 2, 3], 2), Some(vec![1, 2]));
    assert_eq!(choose("310", 4, 3..11, &[5, 6, 7, 8, 9], 3), Some(vec![7, 8, 9]));
}

#[test]
fn nvidias_matrix_of_links_says_which_cards_are_close() {
    let matrix = "\t\x1b[4mGPU0\tGPU1\tGPU2\tNIC0\tCPU Affinity\tNUMA Affinity\x1b[0m
GPU0\t X \tSYS\tPIX\tPXB\t0-15\t0
GPU1\tSYS\t X \tNV12\tSYS\t16-31\t1
GPU2\tPIX\tNV12\t X \tSYS\t0-15\t0
NIC0\tPXB\tSYS\tSYS\t X \n\nLegend:\n\n  X    = Self\n";
    let layout = Layout { distances: nvidia::distances(matrix), ..Layout::default() };
    assert_eq!(layout.distances.len(), 6);
    assert_eq!(layout.choose(&[0, 1, 2], 2), Some(vec![1, 2]));
}
