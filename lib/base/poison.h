// For what deals out memory of its own, out of AddressSanitizer's sight, to say what may be
// touched. Other builds have no code for it.
#ifndef TD_BASE_POISON_H
#define TD_BASE_POISON_H

// Clang has its own way to say that AddressSanitizer is on.
#ifdef __has_feature
#define TD_HAS_FEATURE(name) __has_feature(name)
#else
#define TD_HAS_FEATURE(name) 0
#endif

// A red zone is what to leave poisoned between neighbours, so that an overrun meets it first.
#if defined(__SANITIZE_ADDRESS__) || TD_HAS_FEATURE(address_sanitizer)
#include <sanitizer/asan_interface.h>
#define TD_POISON(memory, size) __asan_poison_memory_region(memory, size)
#define TD_UNPOISON(memory, size) __asan_unpoison_memory_region(memory, size)
#define TD_RED_ZONE 8
#else
#define TD_POISON(memory, size) ((void)(memory), (void)(size))
#define TD_UNPOISON(memory, size) ((void)(memory), (void)(size))
#define TD_RED_ZONE 0
#endif

#endif
