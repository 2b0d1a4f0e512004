// An attachment is a small file that travels with a bundle, such as a model's config.json. It is an
// entry of the metadata, which docs/protocol.md defines.
#ifndef TD_CLI_ATTACHMENT_H
#define TD_CLI_ATTACHMENT_H

#include "base/memory/arena.h"
#include "base/span.h"
#include "tensord/view.h"

enum { TD_MAX_ATTACHED_SIZE = 256 << 20 }; // Of all of a bundle's attachments, unpacked.

typedef struct td_attachment {
  const char *path;
  const char *packed; // NULL if the path is that of the file for the tensors.
} td_attachment;

// Returns false unless the entry has the form of an attachment. The result points into the entry.
bool td_attachment_parse(td_metadata entry, td_attachment *out_attachment);

// Fails with TD_INVALID_ARGUMENT unless the path is relative, and has no part that is empty,
// hidden, too long or unprintable. Such a path cannot lead out of a folder.
TD_MUST_USE td_code td_attachment_check_path(const char *path, td_error *error);

// Makes the entry in the arena. With no `content`, it says that the tensors go in this file.
TD_MUST_USE td_code td_attachment_pack(const char *path, const td_span *content, td_arena *arena,
                                       td_metadata *out_entry, td_error *error);

// Writes the content to `fd`, or with -1 only checks it, and takes its size from `inout_room`.
// Fails with TD_INVALID_ARGUMENT if it is damaged or larger than that.
TD_MUST_USE td_code td_attachment_unpack(td_attachment attachment, int fd, uint64_t *inout_room,
                                         td_error *error);

#endif
