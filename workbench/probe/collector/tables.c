/* Tables by a 64-bit key, on the C library's balanced trees, and a buffer that grows. */
#include "collector.h"

#include <search.h>
#include <stdio.h>

static int by_key(const void *a, const void *b) {
  return (*(const u64 *)a > *(const u64 *)b) - (*(const u64 *)a < *(const u64 *)b);
}

void *find_entry(void *const *tree, u64 key) {
  void **found = tfind(&key, tree, by_key);
  return found ? *found : NULL;
}

/* The entry of that key, zeroed if it is new. NULL if memory has run out. */
void *add_entry(void **tree, u64 key, size_t bytes) {
  u64 *entry = find_entry(tree, key);
  if (entry) return entry;
  if ((entry = calloc(1, bytes))) {
    *entry = key;
    if (tsearch(entry, tree, by_key)) return entry;
  }
  free(entry);
  if (header) snprintf(header->fault, sizeof header->fault, "memory ran out");
  return NULL;
}

void remove_entry(void **tree, u64 key) {
  void *entry = find_entry(tree, key);
  if (entry) tdelete(&key, tree, by_key);
  free(entry);
}

void empty_tree(void **tree) {
  tdestroy(*tree, free);
  *tree = NULL;
}

/* Never 0, which stands for none. */
u64 hash_bytes(const void *bytes, size_t size, u64 hash) {
  for (size_t at = 0; at < size; at += 8) {
    u64 word = 0;
    if (size - at >= 8)
      memcpy(&word, (const char *)bytes + at, 8);
    else
      memcpy(&word, (const char *)bytes + at, size - at);
    hash = (hash ^ word) * 0x9e3779b97f4a7c15;
    hash ^= hash >> 29;
  }
  return hash + size ?: 1;
}

void append(struct buffer *buffer, const void *bytes, size_t size) {
  if (buffer->size + size > buffer->room) {
    size_t room = 2 * (buffer->size + size) + 256;
    char *grown = realloc(buffer->bytes, room);
    if (!grown) return fault("memory ran out");
    buffer->bytes = grown, buffer->room = room;
  }
  if (size) memcpy(buffer->bytes + buffer->size, bytes, size);
  buffer->size += size;
}
