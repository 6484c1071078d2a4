// Linked into clang, which otherwise spends a tenth of a HIP compile faulting in its heap 4 kB at a time.
// Most distributions give huge pages only to those who ask. If a call here fails, the heap stays as it was.

#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { KILOBYTE = 1 << 10, MEGABYTE = 1 << 20, PAGE = 4 * KILOBYTE, RESERVE = 128 * MEGABYTE, USUAL_PAD = 128 * KILOBYTE };

__attribute__((constructor)) static void ask_for_huge_pages(void) {
  // Any mallopt stops glibc from raising these by itself.
  mallopt(M_MMAP_THRESHOLD, 32 * MEGABYTE);
  mallopt(M_TRIM_THRESHOLD, 2 * RESERVE);

  // The reserve takes addresses, and memory only as it is used.
  uintptr_t start = ((uintptr_t)sbrk(0) + PAGE - 1) / PAGE * PAGE;
  mallopt(M_TOP_PAD, RESERVE);
  void *volatile block = malloc(MEGABYTE);
  free(block);
  mallopt(M_TOP_PAD, USUAL_PAD);

  uintptr_t end = (uintptr_t)sbrk(0);
  if (end > start) {
    madvise((void *)start, end - start, MADV_HUGEPAGE);
  }
}
