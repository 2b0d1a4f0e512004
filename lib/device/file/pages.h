// The pages of a file on a tmpfs, and who else can see them.
#ifndef TD_DEVICE_FILE_PAGES_H
#define TD_DEVICE_FILE_PAGES_H

#include <stdbool.h>
#include <stdint.h>

typedef enum td_lease {
  TD_LEASE_GRANTED,
  TD_LEASE_CONTESTED,
  TD_LEASE_UNAVAILABLE, // The kernel or the file system has no leases.
} td_lease;

// Linux grants F_WRLCK only while nobody else has the file open or mapped, and F_RDLCK only while
// nobody has it so for writing. Until the lease ends, with F_UNLCK or a close, any such open waits.
td_lease td_file_lease(int fd, int type);

// Gives the part of the file from `start` up to `size` huge pages, as far as the kernel allows.
// They are quicker to allocate and to write, and far quicker to map.
void td_file_make_huge(int fd, uint64_t start, uint64_t size);

// Allocates all of the file's pages, and maps them. Returns NULL on failure.
uint8_t *td_file_map_to_write(int fd, uint64_t size);

// Overwrites the file with zeros, and keeps its pages.
bool td_file_blank(int fd, uint64_t size);

#endif
