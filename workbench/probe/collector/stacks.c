/* Stacks and names. Each is written once, and other records give its hash.
 *
 * A thread reads its own Python frames without the GIL: they hold still while it is in C, and waiting for the GIL under
 * the lock of torch's allocator could deadlock. CPython has no function for that, so the frames are read by offset. */
#include "collector.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <stdio.h>
#include <unistd.h>

#define PYTHON_DEPTH 256
#define NATIVE_DEPTH 64
#define LONGEST_PATH 1024
#define NONE (-1)

static const struct frame_layout {
  int minor, in_thread, in_cframe, previous, code, instruction, bytecode, file;
} LAYOUTS[] = {
    {10, 24, NONE, 24, 32, 96, NONE, 104}, /* here `instruction` is an index, and later it is a pointer */
    {11, 56, 8, 48, 32, 56, 184, 112},     {12, 56, 0, 8, 0, 56, 192, 112},
    {13, 72, NONE, 8, 0, 56, 200, 112},    {14, 72, NONE, 8, 0, 56, 208, 112},
};

// clang-format off
#define PYTHON_FUNCTIONS(X) \
  X(int, Py_IsInitialized, void) X(void *, PyGILState_GetThisThreadState, void) X(int, PyGILState_Ensure, void) \
  X(void, PyGILState_Release, int) X(int, PyCode_Addr2Line, void *, int) X(ssize_t, PyUnicode_GetLength, void *) \
  X(uint32_t *, PyUnicode_AsUCS4, void *, uint32_t *, ssize_t, int) X(void *, PyInterpreterState_Main, void) \
  X(void *, PyInterpreterState_ThreadHead, void *) X(void *, PyThreadState_Next, void *)
// clang-format on
#define DECLARE(result, name, ...) static result (*name)(__VA_ARGS__);
PYTHON_FUNCTIONS(DECLARE)

static const struct frame_layout *layout;
static const void *code_type;
static void *written;
static atomic_ulong lately_written[256]; /* spares the lock and the tree at each allocation */

struct python_frame {
  void *code, *file, *function;
  u64 offset;
};

void find_python(void) {
  void *first[1];
  backtrace(first, 1); /* its first call loads a library, which a callback must not */
  const char *(*version)(void) = dlsym(RTLD_DEFAULT, "Py_GetVersion");
  bool whole = version && (code_type = dlsym(RTLD_DEFAULT, "PyCode_Type"));
#define FIND(result, name, ...) whole = whole && (name = dlsym(RTLD_DEFAULT, #name));
  PYTHON_FUNCTIONS(FIND)
  int minor;
  if (!whole || sscanf(version(), "3.%d", &minor) != 1 || strstr(version(), "free-threading")) return;
  for (size_t i = 0; i < COUNT(LAYOUTS); i++)
    if (LAYOUTS[i].minor == minor) layout = &LAYOUTS[i];
}

/* False as soon as the interpreter begins to free its threads' frames. */
bool python_is_alive(void) { return Py_IsInitialized && Py_IsInitialized(); }

void *python_thread(void) { return layout && python_is_alive() ? PyGILState_GetThisThreadState() : NULL; }

static bool is_new(u64 id) { return !find_entry(&written, id) && add_entry(&written, id, sizeof id); }

bool is_first_time(u64 key) {
  bool first = false;
  LOCKED first = is_new(key);
  return first;
}

static u64 write_text(const void *characters, size_t bytes, u64 width) {
  u64 id = hash_bytes(characters, bytes, width);
  if (is_new(id)) write_record(TEXT, FIELDS(id, width), characters, bytes);
  return id;
}

/* Needs the lock. */
u64 text(const char *string) { return string && *string ? write_text(string, strlen(string), 1) : 0; }

static u64 python_text(void *string) {
  uint32_t characters[LONGEST_PATH];
  ssize_t length = PyUnicode_GetLength(string);
  if (length <= 0 || length > LONGEST_PATH || !PyUnicode_AsUCS4(string, characters, length, 0)) return 0;
  return write_text(characters, length * sizeof *characters, sizeof *characters);
}

static char *pointer_at(const void *base, int offset) { return base ? *(char **)((char *)base + offset) : NULL; }

static int read_frames(void *thread_state, struct python_frame *frames) {
  char *frame = pointer_at(thread_state, layout->in_thread);
  if (layout->in_cframe != NONE) frame = pointer_at(frame, layout->in_cframe);
  int depth = 0;
  for (; frame && depth < PYTHON_DEPTH; frame = pointer_at(frame, layout->previous)) {
    char *code = (char *)((u64)pointer_at(frame, layout->code) & ~7ul); /* 3.14 keeps tags in the low bits */
    if (pointer_at(code, 8) != code_type) continue;
    long offset = layout->bytecode == NONE ? 2l * *(int *)(frame + layout->instruction)
                                           : pointer_at(frame, layout->instruction) - (code + layout->bytecode);
    frames[depth++] =
        (struct python_frame){code, pointer_at(code, layout->file), pointer_at(code, layout->file + 8), offset};
  }
  return depth;
}

u64 python_stack(void *thread_state) {
  struct python_frame frames[PYTHON_DEPTH];
  int depth = thread_state ? read_frames(thread_state, frames) : 0;
  if (!depth) return 0;
  u64 id = hash_bytes(frames, depth * sizeof *frames, PYTHON_STACK);
  if (lately_written[id % COUNT(lately_written)] == id) return id;
  LOCKED
    if (is_new(id)) {
      u64 lines[PYTHON_DEPTH][4];
      for (int i = 0; i < depth; i++) {
        int line = PyCode_Addr2Line(frames[i].code, frames[i].offset);
        lines[i][0] = python_text(frames[i].file), lines[i][1] = line > 0 ? line : 0;
        lines[i][2] = python_text(frames[i].function), lines[i][3] = PyCode_Addr2Line(frames[i].code, -1);
      }
      write_record(PYTHON_STACK, FIELDS(id), lines, depth * sizeof *lines);
    }
  lately_written[id % COUNT(lately_written)] = id;
  return id;
}

/* Another thread's frames hold still only under the GIL, and the thread may have ended. */
u64 python_stack_of_other(void *thread_state) {
  void *own = python_thread();
  if (!own || !thread_state || thread_state == own) return 0;
  int state = PyGILState_Ensure();
  void *each = PyInterpreterState_ThreadHead(PyInterpreterState_Main());
  while (each && each != thread_state) each = PyThreadState_Next(each);
  u64 id = python_stack(each);
  PyGILState_Release(state);
  return id;
}

struct native_frames {
  void *addresses[NATIVE_DEPTH];
  const char *modules[NATIVE_DEPTH];
  u64 places[NATIVE_DEPTH][2];
  int depth;
};

static int find_modules(struct dl_phdr_info *module, size_t size, void *data) {
  (void)size;
  struct native_frames *frames = data;
  for (const ElfW(Phdr) *segment = module->dlpi_phdr; segment < module->dlpi_phdr + module->dlpi_phnum; segment++)
    for (int i = 0; i < frames->depth && segment->p_type == PT_LOAD; i++) {
      u64 offset = (u64)frames->addresses[i] - module->dlpi_addr - 1; /* inside the call, not after it */
      if (offset - segment->p_vaddr < segment->p_memsz)
        frames->modules[i] = module->dlpi_name, frames->places[i][1] = offset;
    }
  return 0;
}

u64 native_stack(void) {
  struct native_frames frames = {0};
  frames.depth = backtrace(frames.addresses, NATIVE_DEPTH);
  u64 id = hash_bytes(frames.addresses, frames.depth * sizeof(void *), NATIVE_STACK);
  bool known = false;
  LOCKED known = find_entry(&written, id);
  if (known) return id;
  dl_iterate_phdr(find_modules, &frames);
  char program[LONGEST_PATH] = "";
  if (readlink("/proc/self/exe", program, sizeof program - 1) < 0) program[0] = 0;
  LOCKED
    if (is_new(id)) {
      for (int i = 0; i < frames.depth; i++)
        frames.places[i][0] = text(frames.modules[i] && !*frames.modules[i] ? program : frames.modules[i]);
      write_record(NATIVE_STACK, FIELDS(id), frames.places, frames.depth * sizeof *frames.places);
    }
  return id;
}

void forget_stacks(void) {
  empty_tree(&written);
  for (size_t i = 0; i < COUNT(lately_written); i++) lately_written[i] = 0;
}
