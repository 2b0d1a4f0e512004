// A draft that other processes fill in place.
#include "base/assert.h"
#include "base/error.h"
#include "store/copy.h"
#include "store/cursor.h"
#include "store/internal.h"
#include "tensor/view.h"

td_code td_writer_lend(td_writer *writer, td_transfer *transfer, bool overwrites,
                       td_lent_file *out_file, td_error *error) {
  td_draft *draft = writer->draft;
  // An empty part would not keep other writers from committing the draft meanwhile.
  TD_ASSERT(!draft->id || td_writer_lack(writer) > 0);
  td_stager_destroy(writer->stager, NULL, NULL);
  writer->stager = NULL;
  pthread_mutex_lock(&draft->store->drafts.lock);
  writer->part->transfer = transfer;
  pthread_mutex_unlock(&draft->store->drafts.lock);
  pthread_mutex_lock(&draft->claims_lock);
  td_code code = draft->bundle->device->ops->lend(draft->bundle, overwrites, out_file, error);
  draft->is_lent |= code == TD_OK;
  pthread_mutex_unlock(&draft->claims_lock);
  return code;
}

static td_code check_data(td_cursor *cursor, const td_view *tensor, td_error *error) {
  td_content_check check;
  TD_TRY(td_content_check_begin(&check, tensor, error));
  while (td_cursor_left(cursor) > 0) {
    td_span piece;
    TD_TRY(td_cursor_next(cursor, UINT64_MAX, &piece, error));
    TD_TRY(td_content_check_feed(&check, piece.data, piece.size, error));
  }
  return td_content_check_end(&check, error);
}

static td_code check_content(const td_bundle *bundle, td_error *error) {
  for (size_t i = 0; i < bundle->count; i++) {
    td_view tensor = td_bundle_view(bundle, i);
    if (!td_content_needs_check(tensor.dtype)) continue;
    td_box box = td_box_whole(bundle, i);
    td_cursor cursor;
    td_code code = td_cursor_init(&cursor, bundle, (td_boxes){&box, 1, box.size}, 0, error);
    if (code == TD_OK) code = check_data(&cursor, &tensor, error);
    td_cursor_fini(&cursor);
    if (code) return td_wrap(error, code, "%s", td_tensor_label(tensor.name, i).text);
  }
  return TD_OK;
}

// A child that a borrower has forked may still have the file open, through no fault of the
// borrower's.
td_code td_draft_take_back(td_draft *draft, td_bundle **out_bundle, td_error *error) {
  td_bundle *lent = draft->bundle;
  td_code code = lent->device->ops->take_back(lent, error);
  if (code == TD_ABORTED) {
    code = td_bundle_copy(lent, lent->device, td_bundle_name(lent), out_bundle, error);
    return code == TD_DATA_LOSS ? TD_INVALID_ARGUMENT : code;
  }
  if (code == TD_OK) code = check_content(lent, error);
  if (code == TD_OK) *out_bundle = td_bundle_retain(lent);
  return code;
}
