/* The process's file of records. It is written through a shared mapping, so a killed process keeps what it wrote. */
#include "collector.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define STRETCH_BYTES (1 << 20)

pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
struct header *header;

static char path[PATH_MAX];
static char *stretch; /* the part of the file that is being written. Only this is mapped, so memory stays flat */
static u64 stretch_start, stretch_bytes;
static bool is_full;

static void note_fault(const char *message) {
  if (header && !header->fault[0]) snprintf(header->fault, sizeof header->fault, "%s", message);
}

void fault(const char *format, ...) {
  char message[sizeof header->fault];
  va_list values;
  va_start(values, format);
  vsnprintf(message, sizeof message, format, values);
  va_end(values);
  LOCKED note_fault(message);
}

/* The file is opened each time, since a program may close any descriptor and reuse its number.
 * Its room is reserved, since a write to a mapping on a full disk raises SIGBUS. */
static void *map(u64 start, u64 bytes, int flags) {
  int descriptor = open(path, O_RDWR | O_CLOEXEC | flags, 0600);
  if (descriptor < 0) return NULL;
  void *mapped = MAP_FAILED;
  struct rlimit most; /* beyond it, growing a file raises SIGXFSZ */
  int error = !getrlimit(RLIMIT_FSIZE, &most) && start + bytes > most.rlim_cur
                  ? EFBIG
                  : posix_fallocate(descriptor, start, bytes);
  if (!error) mapped = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, descriptor, start);
  close(descriptor);
  if (error) errno = error;
  return mapped == MAP_FAILED ? NULL : mapped;
}

static void write_process(void) {
  static const char *const RANKS[] = {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID", "LOCAL_RANK"};
  const char *rank = NULL;
  for (size_t i = 0; i < COUNT(RANKS) && !rank; i++) rank = getenv(RANKS[i]);
  char command[8192];
  int descriptor = open("/proc/self/cmdline", O_RDONLY | O_CLOEXEC);
  ssize_t size = descriptor < 0 ? 0 : read(descriptor, command, sizeof command);
  if (descriptor >= 0) close(descriptor);
  bool has_rank = rank && *rank >= '0' && *rank <= '9';
  write_record(PROCESS, FIELDS(getpid(), getppid(), has_rank, has_rank ? atol(rank) : 0), command, size < 0 ? 0 : size);
}

bool open_file(const char *folder) {
  if (header) return true;
  /* The time tells apart the programs that one process id runs in turn. */
  if (!folder || snprintf(path, sizeof path, "%s/%lu-%d.raw", folder, now_ns(), getpid()) >= (int)sizeof path)
    return false;
  if (!(header = map(0, HEADER_BYTES, O_CREAT | O_EXCL))) return false;
  header->end = HEADER_BYTES;
  header->magic = RAW_MAGIC;
  write_process();
  return true;
}

void forget_file(void) { stretch = NULL, header = NULL, stretch_start = stretch_bytes = 0, is_full = false; }

void close_file(void) {
  if (stretch) munmap(stretch, stretch_bytes);
  if (header) munmap(header, HEADER_BYTES);
  forget_file();
}

static char *room_for(u64 bytes) {
  if (header->end + bytes > stretch_start + stretch_bytes) {
    if (stretch) munmap(stretch, stretch_bytes);
    stretch_start = header->end & -(u64)sysconf(_SC_PAGESIZE);
    stretch_bytes = header->end - stretch_start + bytes + STRETCH_BYTES;
    if (!(stretch = map(stretch_start, stretch_bytes, 0))) {
      char message[256];
      snprintf(message, sizeof message, "its records could not be written: %s", strerror(errno));
      note_fault(message);
      is_full = true;
      return NULL;
    }
  }
  return stretch + (header->end - stretch_start);
}

void write_record(enum record type, const void *fields, size_t fields_bytes, const void *tail, size_t tail_bytes) {
  uint32_t head[] = {fields_bytes + tail_bytes, type};
  u64 padded = (sizeof head + head[0] + 7) & ~7ul;
  char *at = header && !is_full ? room_for(padded) : NULL;
  if (!at) return;
  at = mempcpy(mempcpy(at, head, sizeof head), fields, fields_bytes);
  if (tail_bytes) memcpy(at, tail, tail_bytes);
  __atomic_store_n(&header->end, header->end + padded, __ATOMIC_RELEASE);
}
