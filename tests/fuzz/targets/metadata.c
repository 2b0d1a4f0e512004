// The metadata entries that have a meaning: attachments, and ties in files.
#include <fcntl.h>
#include <unistd.h>

#include "base/file.h"
#include "client/cli/attachment.h"
#include "client/cli/ties.h"
#include "tensor/ties.h"
#include "tests/fuzz/fuzz.h"

enum { KEY = 1, VALUE = 2, CONTENT = 3, MOST_ENTRIES = 16, ROOM = 1 << 16 };

static void read_attachment(td_metadata entry) {
  td_attachment file;
  if (!td_attachment_parse(entry, &file)) return;
  if (succeeded(td_attachment_check_path(file.path, &last_error)))
    assert_false(strchr("/.", *file.path) || strstr(file.path, "/.") || strstr(file.path, "//"));
  uint64_t room = ROOM;
  if (file.packed) succeeded(td_attachment_unpack(file, -1, &room, &last_error));
  assert_true(room <= ROOM);
}

static void pack_and_unpack(td_span content, td_arena *arena) {
  td_metadata entry;
  td_attachment file;
  assert_ok(td_attachment_pack("a", &content, arena, &entry, &last_error));
  assert_true(td_attachment_parse(entry, &file));
  int fd = open(fuzz_path("a").text, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  assert_ok(td_attachment_unpack(file, fd, &(uint64_t){content.size}, &last_error));
  uint8_t *found = td_arena_allocate(arena, content.size + 1, 1, &last_error);
  size_t size;
  assert_ok(td_read_fully(fd, 0, found, content.size + 1, &size, &last_error));
  assert_int_equal(size, content.size);
  assert_memory_equal(found, content.data, size);
  close(fd);
}

static td_code pull_text(void *context, void *data, size_t size, td_error *error) {
  (void)error;
  td_span *rest = context;
  assert_true(size <= rest->size);
  memcpy(data, td_span_take(rest, size).data, size);
  return TD_OK;
}

// The data of the tensor "a" is "a", and that of "b" is "bb".
static void untie(const td_metadata *entries, size_t count, td_arena *arena) {
  const td_view tensors[] = {{"a", TD_UINT8, 1, (int64_t[]){1}, NULL, 1},
                             {"b", TD_UINT8, 1, (int64_t[]){2}, NULL, 2}};
  td_span rest = td_span_of("abb");
  td_untying untying;
  assert_ok(td_untying_init(&untying, &(td_contents){tensors, 2, entries, count}, pull_text, &rest,
                            arena, &last_error));
  for (size_t i = 0; i < untying.contents.count; i++) {
    char data[3] = "";
    uint64_t size = untying.contents.tensors[i].size;
    assert_ok(td_untying_pull(&untying, data, size, &last_error));
    assert_string_equal(data, size == 1 ? "a" : "bb");
  }
  assert_int_equal(rest.size, 0);
  td_untying_fini(&untying);
}

// Each value makes an entry with the key before it.
void fuzz(td_span input) {
  td_arena arena = {0};
  td_span content = find_part(input, CONTENT);
  if (content.size > 0) pack_and_unpack(content, &arena);
  td_metadata entries[MOST_ENTRIES];
  size_t count = 0;
  const char *key = "";
  for (td_field part; count < MOST_ENTRIES && next_part(&input, &part);) {
    const char *text = td_arena_copy(&arena, part.bytes.data, part.bytes.size, &last_error);
    if (part.number == KEY) key = text;
    if (part.number != VALUE) continue;
    entries[count] = (td_metadata){key, text};
    read_attachment(entries[count++]);
  }
  untie(entries, count, &arena);
  td_arena_fini(&arena);
}
