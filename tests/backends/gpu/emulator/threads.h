// CUDA's threads as fibers. Blocks run one after another. Within a block, each warp runs as far as
// it can before the next one starts, so that a missing barrier shows.
#pragma once
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#define WITH_TSAN(...) __VA_ARGS__
#else
#define WITH_TSAN(...)
#endif

// The scheduler's own state is shared by design, and its jumps would confuse the sanitizers.
#define UNCHECKED __attribute__((no_sanitize("thread", "address", "undefined"))) static
#define SWITCHING __attribute__((noinline)) UNCHECKED

// The linker marks the ends of the section that holds every __shared__ variable.
extern "C" __attribute__((visibility("hidden"))) char __start_cuda_shared[], __stop_cuda_shared[];

namespace emulator {

constexpr int THREADS = 128, LANES = 32, STACK_BYTES = 1 << 16;

struct Meeting {
  int present, site;
  long round, synchronized;
  char clocks[2];  // For TSan. Two, because a fast thread may be a round ahead.
};

struct Fiber {
  void* place[5];
  void* tsan;
  Meeting* awaited;
  long round;
  bool started, finished;
};

static Fiber fibers[THREADS], scheduler;
static Meeting block_meeting, warp_meetings[THREADS / LANES];
static int thread, block, blocks;
static void (*kernel)(void**);
static void** arguments;
static char start_clock, end_clock;

[[noreturn]] UNCHECKED void fail(const char* problem) {
  fprintf(stderr, "emulator: %s (block %d, thread %d)\n", problem, block, thread);
  _Exit(3);
}

static void fiber_main();

// swapcontext makes a system call at each switch, so a context only serves to start a fiber.
SWITCHING void resume(Fiber& fiber) {
  if (fiber.started) __builtin_longjmp(fiber.place, 1);
  fiber.started = true;
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {malloc(STACK_BYTES), 0, STACK_BYTES};
  makecontext(&context, fiber_main, 0);
  setcontext(&context);
}

SWITCHING void switch_fiber(Fiber& from, Fiber& to) {
  WITH_TSAN(__tsan_switch_to_fiber(to.tsan, __tsan_switch_to_fiber_no_sync));
  if (!__builtin_setjmp(from.place)) resume(to);
}

SWITCHING void fiber_main() {
  for (;;) {
    WITH_TSAN(__tsan_acquire(&start_clock));
    kernel(arguments);
    WITH_TSAN(__tsan_release(&end_clock));
    fibers[thread].finished = true;
    switch_fiber(fibers[thread], scheduler);
  }
}

// Wait for `size` threads. The last to come calls `conclude`.
UNCHECKED void meet(Meeting& meeting, int size, int site, void (*conclude)()) {
  Fiber& fiber = fibers[thread];
  if (meeting.present && meeting.site != site) fail("threads wait at different places");
  meeting.site = site;
  fiber.awaited = &meeting;
  fiber.round = meeting.round;
  if (++meeting.present == size) {
    if (conclude) conclude();
    meeting.present = 0;
    meeting.round++;
  }
  switch_fiber(fiber, scheduler);
}

// Only these order memory accesses: other warp operations do not.
UNCHECKED void synchronize(Meeting& meeting, int size, int site) {
  WITH_TSAN(char* clock = meeting.clocks + meeting.synchronized / size % 2; __tsan_release(clock));
  meeting.synchronized++;
  meet(meeting, size, site, nullptr);
  WITH_TSAN(__tsan_acquire(clock));
}

UNCHECKED void synchronize_block(int site) { synchronize(block_meeting, THREADS, site); }
UNCHECKED void synchronize_warp() { synchronize(warp_meetings[thread / LANES], LANES, 0); }

UNCHECKED bool run_warp(int warp, bool backwards, int& unfinished) {
  bool ran = false;
  for (int i = 0; i < LANES; i++) {
    thread = warp * LANES + (backwards ? LANES - 1 - i : i);
    Fiber& fiber = fibers[thread];
    if (fiber.finished || (fiber.awaited && fiber.awaited->round == fiber.round)) continue;
    switch_fiber(scheduler, fiber);
    unfinished -= fiber.finished;
    ran = true;
  }
  return ran;
}

// The bits of `order` reverse the blocks, reverse the lanes, and permute the warps.
UNCHECKED void launch(void (*function)(void**), void** packed, int grid, int order) {
  kernel = function, arguments = packed, blocks = grid;
  scheduler.started = true;
  WITH_TSAN(scheduler.tsan = __tsan_get_current_fiber());
  for (int i = 0; i < grid; i++) {
    block = order & 1 ? grid - 1 - i : i;
    // Shared memory starts as NaN and -1.
    for (volatile long* word = (long*)__start_cuda_shared; word < (long*)__stop_cuda_shared;) {
      *word++ = -1;
    }
    for (Fiber& fiber : fibers) {
      WITH_TSAN(if (!fiber.tsan) fiber.tsan = __tsan_create_fiber(0));
      fiber.finished = false;
      fiber.awaited = nullptr;
    }
    WITH_TSAN(__tsan_release(&start_clock));
    for (int unfinished = THREADS; unfinished;) {
      bool ran = false;
      for (int warp = 0; warp < THREADS / LANES; warp++) {
        while (run_warp(warp ^ (order >> 2 & 3), order & 2, unfinished)) ran = true;
      }
      if (!ran) fail("some threads never reach a barrier or a warp operation");
    }
    WITH_TSAN(__tsan_acquire(&end_clock));
  }
}

}  // namespace emulator
