// A stand-in for NVIDIA's management library, on which the real nvidia-smi 550 runs.
//
// There are two cards. Card 0 has the node /dev/nvidia1, and card 1 has /dev/nvidia0. A card is listed
// only if the process may open its node. /etc/nvml-state may hold one word about card 0: busy, ecc,
// mig or lost. Every function that is not defined here answers "not supported".

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS = 0, INVALID = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, NO_DRIVER = 9, LOST = 15 };
enum { INSTALLED = 2 };
static const uint64_t MEMORY = 80ULL << 30;

struct card {
  unsigned id;
};

struct pci_address {
  unsigned domain, bus, device, device_id, subsystem_id;
};

static struct card cards[INSTALLED];
static unsigned card_count;
static char state[16];

static bool is(const struct card *card, const char *word) {
  return card->id == 0 && strcmp(state, word) == 0;
}

static int status_of(const struct card *card) {
  return is(card, "lost") ? LOST : SUCCESS;
}

static unsigned minor_of(unsigned id) {
  return INSTALLED - 1 - id;
}

// No driver is behind the nodes, so an open that the cgroup allows fails with ENXIO.
static bool may_open(unsigned id) {
  char path[32];
  snprintf(path, sizeof path, "/dev/nvidia%u", minor_of(id));
  int descriptor = open(path, O_RDWR);
  if (descriptor < 0) return errno == ENXIO;
  close(descriptor);
  return true;
}

static void read_state(void) {
  FILE *file = fopen("/etc/nvml-state", "r");
  if (file == NULL) return;
  if (fscanf(file, "%15s", state) != 1) state[0] = '\0';
  fclose(file);
}

static int give_text(char *buffer, unsigned length, const char *text) {
  snprintf(buffer, length, "%s", text);
  return SUCCESS;
}

int nvmlInit_v2(void) {
  if (access("/dev/nvidiactl", F_OK) != 0) return NO_DRIVER;
  read_state();
  card_count = 0;
  for (unsigned id = 0; id < INSTALLED; id++) {
    if (may_open(id)) cards[card_count++].id = id;
  }
  return SUCCESS;
}

int nvmlInitWithFlags(unsigned flags) { return nvmlInit_v2(); }
int nvmlShutdown(void) { return SUCCESS; }
int nvmlEventSetFree(const void *set) { return SUCCESS; }
int nvmlSystemGetDriverVersion(char *text, unsigned length) { return give_text(text, length, "550.163.01"); }
int nvmlSystemGetNVMLVersion(char *text, unsigned length) { return give_text(text, length, "12.550.163.01"); }
int nvmlSystemGetProcessName(unsigned pid, char *text, unsigned length) { return give_text(text, length, "python"); }

int nvmlEventSetCreate(void **set) {
  *set = state;
  return SUCCESS;
}

const char *nvmlErrorString(int error) {
  switch (error) {
    case NOT_SUPPORTED: return "Not Supported";
    case NO_DRIVER: return "Driver Not Loaded";
    case LOST: return "GPU is lost";
    default: return "Unknown Error";
  }
}

int nvmlSystemGetCudaDriverVersion_v2(int *version) {
  *version = 12040;
  return SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
  *count = card_count;
  return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, struct card **card) {
  if (index >= card_count) return INVALID;
  *card = &cards[index];
  return SUCCESS;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, struct card **card) {
  unsigned id = uuid[strlen(uuid) - 1] - '0';
  for (unsigned index = 0; index < card_count; index++) {
    if (cards[index].id == id) return nvmlDeviceGetHandleByIndex_v2(index, card);
  }
  return NOT_FOUND;
}

int nvmlDeviceGetIndex(const struct card *card, unsigned *index) {
  *index = card - cards;
  return SUCCESS;
}

int nvmlDeviceGetUUID(const struct card *card, char *text, unsigned length) {
  snprintf(text, length, "GPU-00000000-0000-0000-0000-00000000000%u", card->id);
  return SUCCESS;
}

int nvmlDeviceGetName(const struct card *card, char *text, unsigned length) {
  give_text(text, length, "NVIDIA Stand-in");
  return status_of(card);
}

int nvmlDeviceGetMinorNumber(const struct card *card, unsigned *minor) {
  *minor = minor_of(card->id);
  return SUCCESS;
}

int nvmlDeviceIsMigDeviceHandle(const struct card *card, unsigned *is_mig) {
  *is_mig = false;
  return SUCCESS;
}

int nvmlDeviceGetMaxMigDeviceCount(const struct card *card, unsigned *count) {
  *count = 0;
  return SUCCESS;
}

int nvmlDeviceGetMigMode(const struct card *card, unsigned *current, unsigned *pending) {
  *current = *pending = is(card, "mig");
  return status_of(card);
}

int nvmlDeviceGetCudaComputeCapability(const struct card *card, int *major, int *minor) {
  *major = 9;
  *minor = 0;
  return SUCCESS;
}

int nvmlDeviceGetUtilizationRates(const struct card *card, unsigned percent[2]) {
  percent[0] = percent[1] = 0;
  return status_of(card);
}

int nvmlDeviceGetEccMode(const struct card *card, unsigned *current, unsigned *pending) {
  *current = *pending = true;
  return SUCCESS;
}

int nvmlDeviceGetTotalEccErrors(const struct card *card, int type, int counter, uint64_t *count) {
  *count = is(card, "ecc") ? 2 : 0;
  return status_of(card);
}

struct memory {
  unsigned version;
  uint64_t total, reserved, free, used;
};

int nvmlDeviceGetMemoryInfo_v2(const struct card *card, struct memory *memory) {
  *memory = (struct memory){.version = memory->version, .total = MEMORY, .free = MEMORY};
  return status_of(card);
}

static void locate(const struct card *card, struct pci_address *address, char text[32]) {
  *address = (struct pci_address){.bus = 0x10 + card->id, .device_id = 0x233010de};
  snprintf(text, 32, "00000000:%02X:00.0", address->bus);
}

struct pci_info {
  char short_text[16];
  struct pci_address address;
  char text[32];
};

int nvmlDeviceGetPciInfo_v3(const struct card *card, struct pci_info *info) {
  locate(card, &info->address, info->text);
  snprintf(info->short_text, sizeof info->short_text, "0000:%02X:00.0", info->address.bus & 0xff);
  return SUCCESS;
}

struct extended_pci_info {
  unsigned version;
  struct pci_address address;
  unsigned base_class, sub_class;
  char text[32];
};

int nvmlDeviceGetPciInfoExt(const struct card *card, struct extended_pci_info *info) {
  locate(card, &info->address, info->text);
  info->base_class = info->sub_class = 0;
  return SUCCESS;
}

// nvidia-smi also calls a private table of functions. NVIDIA's k8s-test-infra documents these slots.
enum { SLOT_HANDLE = 81, SLOT_COMPUTE_PROCESSES = 213, SLOT_GRAPHICS_PROCESSES, SLOT_MPS_PROCESSES, SLOTS = 300 };

struct process {
  unsigned pid;
  uint64_t used_memory;
  unsigned gpu_instance, compute_instance;
  uint64_t reserved;
  char name[8];
};

static int other_slot(const void *first) {
  return first == &cards[0] || first == &cards[1] ? NOT_SUPPORTED : SUCCESS;
}

static int no_processes(const struct card *card, unsigned *count) {
  *count = 0;
  return SUCCESS;
}

static int compute_processes(const struct card *card, unsigned *count, struct process *processes) {
  *count = is(card, "busy");
  if (*count > 0 && processes != NULL) *processes = (struct process){4242, 1 << 30, -1U, -1U, 0, "python"};
  return SUCCESS;
}

int nvmlInternalGetExportTable(void **result, const void *id) {
  static void *table[SLOTS];
  table[0] = (void *)sizeof table;
  for (unsigned slot = 1; slot < SLOTS; slot++) table[slot] = other_slot;
  table[SLOT_HANDLE] = nvmlDeviceGetHandleByIndex_v2;
  table[SLOT_COMPUTE_PROCESSES] = compute_processes;
  table[SLOT_GRAPHICS_PROCESSES] = table[SLOT_MPS_PROCESSES] = no_processes;
  *result = table;
  return SUCCESS;
}
