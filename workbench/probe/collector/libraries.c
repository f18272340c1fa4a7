/* Finds CUPTI and the driver, and steps between torch and the few functions that we must hear it call. */
#include "collector.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#define CUPTI_LIBRARY "libcupti.so.13"
/* c10::reportMemoryUsageToProfiler, which the caching allocator calls at each allocation and free. Its own history
 * would slow an eager model by half, and can be read only whole. */
#define REPORT_MEMORY "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"

struct cuda cuda;
CUpti_SubscriberHandle subscriber;

static void *cupti;
static void (*report_memory)(void *, int64_t, size_t, size_t, uint32_t);

bool check(CUptiResult result, const char *what) {
  const char *name = NULL;
  if (result)
    cuda.cuptiGetResultString(result, &name), fault("CUPTI failed at %s: %s", what, name ?: "no reason given");
  return !result;
}

static bool find(void *library, const char *name, void *function) {
  if (!(*(void **)function = dlsym(library, name)))
    fault("%s is missing. It needs a CUDA 13 driver (580 or later)", name);
  return *(void **)function;
}

/* The program's own copy of CUPTI is taken if it has one, since two would exclude each other. */
bool load_cuda(const char *cupti_path) {
  if (!cupti) cupti = dlopen(CUPTI_LIBRARY, RTLD_LAZY | RTLD_NOLOAD) ?: dlopen(cupti_path ?: CUPTI_LIBRARY, RTLD_LAZY);
  void *driver = cupti ? dlopen("libcuda.so.1", RTLD_LAZY) : NULL;
  if (!driver) return fault("a library could not be loaded: %s", dlerror()), false;
#define IN_CUPTI(name) &&find(cupti, #name, &cuda.name)
#define IN_DRIVER(name) &&find(driver, #name, &cuda.name)
  return true CUPTI_FUNCTIONS(IN_CUPTI)
  DRIVER_FUNCTIONS(IN_DRIVER);
}

static void hear_memory(void *address, int64_t size, size_t total, size_t reserved, uint32_t device) {
  if (size > 0)
    allocated(TORCH, (u64)address, size, 0, false);
  else
    released(TORCH, (u64)address, 0);
  report_memory(address, size, total, reserved, device);
}

static void *stand_in_for_allocator(const char *name) { return strcmp(name, REPORT_MEMORY) ? NULL : hear_memory; }

static const void *table_of(const struct link_map *module, ElfW(Sxword) tag) {
  for (const ElfW(Dyn) *entry = module->l_ld; entry->d_tag != DT_NULL; entry++)
    if (entry->d_tag == tag) return (const void *)entry->d_un.d_ptr;
  return NULL;
}

/* Points the library's imports at our functions, in its global offset table. Returns how many there were. */
static int redirect(void *library, void *(*stand_in)(const char *)) {
  static const ElfW(Sxword) RELOCATIONS[][2] = {{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}};
  struct link_map *module;
  if (dlinfo(library, RTLD_DI_LINKMAP, &module)) return 0;
  const ElfW(Sym) *symbols = table_of(module, DT_SYMTAB);
  const char *strings = table_of(module, DT_STRTAB);
  u64 page = sysconf(_SC_PAGESIZE);
  int count = 0;
  for (size_t kind = 0; kind < COUNT(RELOCATIONS) && symbols && strings && !count; kind++) {
    const ElfW(Rela) *entries = table_of(module, RELOCATIONS[kind][0]);
    for (size_t i = 0; entries && i < (u64)table_of(module, RELOCATIONS[kind][1]) / sizeof *entries; i++) {
      const ElfW(Sym) *symbol = &symbols[ELF64_R_SYM(entries[i].r_info)];
      void *ours = symbol->st_name && symbol->st_shndx == SHN_UNDEF ? stand_in(strings + symbol->st_name) : NULL;
      void **slot = (void **)(module->l_addr + entries[i].r_offset);
      if (ours && !mprotect((void *)((u64)slot & -page), page, PROT_READ | PROT_WRITE))
        __atomic_store_n(slot, ours, __ATOMIC_RELEASE), count++;
    }
  }
  return count;
}

static int count_loads(struct dl_phdr_info *module, size_t size, void *loads) {
  (void)size;
  *(u64 *)loads = module->dlpi_adds;
  return 1;
}

/* Asked at the start and at each allocation by the driver, since torch may be loaded after CUDA has started. */
void attach_to_torch(void) {
  static atomic_ulong seen_loads;
  static atomic_bool has_allocator, has_profiler;
  u64 loads = 0;
  if (has_allocator && has_profiler) return;
  dl_iterate_phdr(count_loads, &loads);
  if (atomic_exchange(&seen_loads, loads) == loads) return;
  void *library = has_allocator ? NULL : dlopen("libc10_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  if (library && !atomic_exchange(&has_allocator, true))
    if (!(report_memory = dlsym(library, REPORT_MEMORY)) || !redirect(library, stand_in_for_allocator))
      fault("this torch's allocator cannot be followed, so its dead pointers would be missed");
  library = has_profiler ? NULL : dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  if (library && !atomic_exchange(&has_profiler, true) && dlsym(library, "cuptiFinalize") == (void *)cuda.cuptiFinalize)
    redirect(library, stand_in_for);
}
