// A table file has data blocks, a metadata block, an index block with a row for each data block,
// and a footer that locates the metadata and index blocks. A row stores only the part of its key
// that differs from the previous key. A block ends with the offsets of its restart points, which
// are the rows that store their whole keys.
#include "format/checkpoint/table.h"

#include <snappy-c.h>
#include <stdlib.h>

#include "base/assert.h"
#include "base/error.h"
#include "base/numbers.h"
#include "format/checkpoint/crc32c.h"

#define MAGIC "\x57\xfb\x80\x8b\x24\x75\x47\xdb"

enum {
  MAGIC_SIZE = sizeof MAGIC - 1,
  HANDLE_SIZE = 2 * TD_MAX_VARINT_SIZE, // The greatest size of a block's offset and size.
  FOOTER_SIZE = 2 * HANDLE_SIZE + MAGIC_SIZE,
  TRAILER_SIZE = 5, // Each block is followed by its compression type and a checksum.
  BLOCK_SIZE = 16 << 10,
  RESTART_INTERVAL = 16,
};

enum { UNCOMPRESSED = 0, SNAPPY = 1 };

static int compare_with_row(const void *key, const void *row) {
  return td_span_compare(*(const td_span *)key, ((const td_row *)row)->key);
}

const td_row *td_table_find(const td_row *rows, size_t count, td_span key) {
  return count ? bsearch(&key, rows, count, sizeof *rows, compare_with_row) : NULL;
}

// Decoding

struct decoding {
  td_span blocks;
  td_arena *arena;
  uint64_t key_bytes;
  uint64_t uncompressed_bytes;
  td_error *error;
};

static td_code fail_malformed(const struct decoding *self) {
  return td_fail(self->error, TD_DATA_LOSS, "its table is malformed");
}

static bool take_varint(td_span *input, uint64_t *out_value) {
  size_t size = td_varint_load(input->data, td_min(input->size, TD_MAX_VARINT_SIZE), out_value);
  td_span_take(input, size);
  return size > 0;
}

static uint32_t load_word(const uint8_t *bytes) {
  uint32_t word;
  memcpy(&word, bytes, sizeof word);
  return word;
}

// The block is checked first, so that a false length takes no memory.
static td_code uncompress(struct decoding *self, td_span *block) {
  const char *compressed = (const char *)block->data;
  size_t size;
  if (snappy_uncompressed_length(compressed, block->size, &size) != SNAPPY_OK ||
      snappy_validate_compressed_buffer(compressed, block->size) != SNAPPY_OK)
    return fail_malformed(self);
  self->uncompressed_bytes += size;
  if (self->uncompressed_bytes > TD_MAX_TABLE_SIZE)
    return td_fail(self->error, TD_RESOURCE_EXHAUSTED, "uncompressed, it has more than %d bytes",
                   TD_MAX_TABLE_SIZE);
  char *data = td_arena_allocate(self->arena, size, 1, self->error);
  if (!data) return TD_RESOURCE_EXHAUSTED;
  if (snappy_uncompress(compressed, block->size, data, &size) != SNAPPY_OK)
    return fail_malformed(self);
  *block = (td_span){(const uint8_t *)data, size};
  return TD_OK;
}

// Consumes a block's handle, and gives the rows of that block.
static td_code take_block(struct decoding *self, td_span *handle, td_span *out_rows) {
  uint64_t offset;
  uint64_t size;
  if (!take_varint(handle, &offset) || !take_varint(handle, &size) ||
      td_add(offset, td_add(size, TRAILER_SIZE)) > self->blocks.size)
    return fail_malformed(self);
  td_span block = {self->blocks.data + offset, size};
  if (td_crc32c_mask(td_crc32c(0, block.data, size + 1)) != load_word(block.data + size + 1))
    return td_fail(self->error, TD_DATA_LOSS, "a block of its table fails its checksum");
  uint8_t compression = block.data[size];
  if (compression == SNAPPY)
    TD_TRY(uncompress(self, &block));
  else if (compression != UNCOMPRESSED)
    return td_fail(self->error, TD_UNIMPLEMENTED, "its table has the unknown compression %u",
                   compression);
  if (block.size < sizeof(uint32_t)) return fail_malformed(self);
  uint64_t restart_count = load_word(block.data + block.size - sizeof(uint32_t));
  uint64_t tail = (restart_count + 1) * sizeof(uint32_t);
  if (tail > block.size) return fail_malformed(self);
  *out_rows = (td_span){block.data, block.size - tail};
  return TD_OK;
}

// On entry, `row` holds the previous key.
static td_code take_row(struct decoding *self, td_span *block, td_row *row) {
  uint64_t shared;
  uint64_t own;
  uint64_t value_size;
  if (!take_varint(block, &shared) || !take_varint(block, &own) ||
      !take_varint(block, &value_size) || shared > row->key.size ||
      td_add(own, value_size) > block->size)
    return fail_malformed(self);
  self->key_bytes += shared + own;
  if (self->key_bytes > TD_MAX_TABLE_SIZE)
    return td_fail(self->error, TD_RESOURCE_EXHAUSTED, "its keys have more than %d bytes",
                   TD_MAX_TABLE_SIZE);
  uint8_t *key = td_arena_allocate(self->arena, shared + own + 1, 1, self->error);
  if (!key) return TD_RESOURCE_EXHAUSTED;
  memcpy(mempcpy(key, row->key.data, shared), td_span_take(block, own).data, own);
  *row = (td_row){{key, shared + own}, td_span_take(block, value_size)};
  return TD_OK;
}

static td_code add_rows(struct decoding *self, td_span block, td_bytes *rows) {
  for (td_row row = {.key = td_span_of("")}; block.size > 0;) {
    TD_TRY(take_row(self, &block, &row));
    size_t count = rows->size / sizeof row;
    if (count > 0 && td_span_compare(((td_row *)rows->data)[count - 1].key, row.key) >= 0)
      return fail_malformed(self);
    if (count == TD_MAX_TABLE_ROWS)
      return td_fail(self->error, TD_RESOURCE_EXHAUSTED, "it has more than %d entries",
                     TD_MAX_TABLE_ROWS);
    TD_TRY(td_bytes_append(rows, &row, sizeof row, self->error));
  }
  return TD_OK;
}

static td_code read_footer(struct decoding *self, td_span file, td_span *out_index) {
  if (file.size < FOOTER_SIZE || memcmp(file.data + file.size - MAGIC_SIZE, MAGIC, MAGIC_SIZE) != 0)
    return td_fail(self->error, TD_DATA_LOSS,
                   "it does not end as a checkpoint's index does; it may have been cut short");
  self->blocks = td_span_take(&file, file.size - FOOTER_SIZE);
  td_span handles = td_span_take(&file, FOOTER_SIZE - MAGIC_SIZE);
  td_span metadata;
  TD_TRY(take_block(self, &handles, &metadata));
  TD_TRY(take_block(self, &handles, out_index));
  for (size_t i = 0; i < handles.size; i++) {
    if (handles.data[i] != 0) return fail_malformed(self);
  }
  return TD_OK;
}

td_code td_table_decode(td_span file, td_arena *arena, td_bytes *rows, td_error *error) {
  TD_ASSERT(rows->size == 0);
  struct decoding self = {.arena = arena, .error = error};
  td_span index;
  TD_TRY(read_footer(&self, file, &index));
  for (td_row row = {.key = td_span_of("")}; index.size > 0;) {
    td_span block;
    TD_TRY(take_row(&self, &index, &row));
    TD_TRY(take_block(&self, &row.value, &block));
    // If every block has a row, the check of the keys' order catches a block that is listed
    // repeatedly.
    if (block.size == 0) return fail_malformed(&self);
    TD_TRY(add_rows(&self, block, rows));
  }
  return TD_OK;
}

// Encoding

struct block {
  td_bytes rows;
  td_bytes restarts;
  size_t count;
  td_span last_key;
};

static td_code put_row(struct block *block, td_row row, td_error *error) {
  size_t shared = 0;
  if (block->count++ % RESTART_INTERVAL == 0) {
    uint32_t offset = (uint32_t)block->rows.size;
    TD_TRY(td_bytes_append(&block->restarts, &offset, sizeof offset, error));
  } else {
    size_t most = td_min(row.key.size, block->last_key.size);
    while (shared < most && row.key.data[shared] == block->last_key.data[shared])
      shared++;
  }
  block->last_key = row.key;
  td_span_take(&row.key, shared);
  uint8_t head[3 * TD_MAX_VARINT_SIZE];
  uint8_t *end = td_varint_store(td_varint_store(head, shared), row.key.size);
  end = td_varint_store(end, row.value.size);
  TD_TRY(td_bytes_append(&block->rows, head, (size_t)(end - head), error));
  TD_TRY(td_bytes_append(&block->rows, row.key.data, row.key.size, error));
  return td_bytes_append(&block->rows, row.value.data, row.value.size, error);
}

// Moves the block to the file, writes the block's handle at `*handle`, and advances `*handle`.
static td_code put_block(struct block *block, td_bytes *file, uint8_t **handle, td_error *error) {
  if (block->count == 0)
    TD_TRY(td_bytes_append(&block->restarts, &(uint32_t){0}, sizeof(uint32_t), error));
  size_t start = file->size;
  uint32_t restart_count = (uint32_t)(block->restarts.size / sizeof(uint32_t));
  TD_TRY(td_bytes_append(file, block->rows.data, block->rows.size, error));
  TD_TRY(td_bytes_append(file, block->restarts.data, block->restarts.size, error));
  TD_TRY(td_bytes_append(file, &restart_count, sizeof restart_count, error));
  *handle = td_varint_store(td_varint_store(*handle, start), file->size - start);
  block->rows.size = block->restarts.size = block->count = 0;

  TD_TRY(td_bytes_append(file, &(uint8_t){UNCOMPRESSED}, 1, error));
  uint32_t crc = td_crc32c_mask(td_crc32c(0, file->data + start, file->size - start));
  return td_bytes_append(file, &crc, sizeof crc, error);
}

static td_code put_rows(const td_row *rows, size_t count, struct block *block, struct block *index,
                        td_bytes *file, td_error *error) {
  for (size_t i = 0; i < count; i++) {
    TD_TRY(put_row(block, rows[i], error));
    if (block->rows.size < BLOCK_SIZE && i + 1 < count) continue;
    uint8_t handle[HANDLE_SIZE];
    uint8_t *end = handle;
    TD_TRY(put_block(block, file, &end, error));
    TD_TRY(put_row(index, (td_row){rows[i].key, {handle, (size_t)(end - handle)}}, error));
  }
  uint8_t footer[FOOTER_SIZE - MAGIC_SIZE] = {0};
  uint8_t *end = footer;
  TD_TRY(put_block(block, file, &end, error)); // The metadata block is empty.
  TD_TRY(put_block(index, file, &end, error));
  TD_TRY(td_bytes_append(file, footer, sizeof footer, error));
  return td_bytes_append(file, MAGIC, MAGIC_SIZE, error);
}

td_code td_table_encode(const td_row *rows, size_t count, td_bytes *file, td_error *error) {
  TD_ASSERT(file->size == 0);
  struct block block = {.rows.allocator = file->allocator, .restarts.allocator = file->allocator};
  struct block index = block;
  td_code code = put_rows(rows, count, &block, &index, file, error);
  td_bytes_fini(&block.rows);
  td_bytes_fini(&block.restarts);
  td_bytes_fini(&index.rows);
  td_bytes_fini(&index.restarts);
  TD_TRY(code);

  // Refuse a table that td_table_decode would refuse. The index block repeats some keys, so they
  // count twice.
  uint64_t key_bytes = 0;
  for (size_t i = 0; i < count; i++)
    key_bytes += rows[i].key.size;
  if (count <= TD_MAX_TABLE_ROWS && td_max(file->size, 2 * key_bytes) <= TD_MAX_TABLE_SIZE)
    return TD_OK;
  return td_fail(error, TD_RESOURCE_EXHAUSTED, "the index would pass %d entries or %d bytes",
                 TD_MAX_TABLE_ROWS, TD_MAX_TABLE_SIZE);
}
