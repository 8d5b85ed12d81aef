// As much of CUDA as the product's kernels use. Blocks run one after another, so shared memory is static.
#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>
#include <ucontext.h>

#include <type_traits>
#include <utility>

#define __global__
#define __device__ inline
#define __forceinline__ __attribute__((always_inline))
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...)

namespace host {

inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
template <typename T> T fmin(T a, T b) { return a < b || b != b ? a : b; }
template <typename T> T fmax(T a, T b) { return a > b || b != b ? a : b; }
inline float exp2(float x) { return x < -126 ? 0 : __builtin_exp2f(x); }
inline double exp2(double x) { return __builtin_exp2(x); }
inline double trunc(double x) { return __builtin_trunc(x); }

struct Index { unsigned x, y, z; };
static thread_local Index threadIdx, blockIdx;
static Index blockDim, gridDim;

}  // namespace host
using namespace host;

namespace runner {

enum Mode { LOOP, FIBRES, THREADS };
enum Stop { AT_WARP_BARRIER = 1, AT_BLOCK_BARRIER, FINISHED };

static Mode mode;
static void (*body)();
static void** arguments;
static unsigned n_threads, n_blocks;

static Index unravel(unsigned index, Index size) {
    return {index % size.x, index / size.x % size.y, index / size.x / size.y};
}

static void run_loop() {
    for (unsigned block = 0; block < n_blocks; ++block) {
        blockIdx = unravel(block, gridDim);
        for (unsigned thread = 0; thread < n_threads; ++thread) {
            threadIdx = unravel(thread, blockDim);
            body();
        }
    }
}

// Each fibre runs as far ahead of the others as its barriers let it, so a missing barrier always shows.
static jmp_buf scheduler, fibres[1024];
static char stacks[1024][32768];
static unsigned current;
static Stop stopped;

static __attribute__((noinline)) void yield(Stop reason) {
    stopped = reason;
    if (!_setjmp(fibres[current])) _longjmp(scheduler, 1);
}

static void fibre() {
    for (;;) {
        yield(FINISHED);
        body();
    }
}

static __attribute__((noinline)) Stop resume(unsigned thread) {
    threadIdx = unravel(current = thread, blockDim);
    if (!_setjmp(scheduler)) _longjmp(fibres[thread], 1);
    return stopped;
}

// Only the first switch to a fibre pays for a system call.
static __attribute__((noinline)) void start(unsigned thread) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stacks[thread], 0, sizeof stacks[thread]};
    makecontext(&context, fibre, 0);
    current = thread;
    if (!_setjmp(scheduler)) setcontext(&context);
}

// The next barrier of the whole block, or 0 if the lanes part ways.
static int run_warp(unsigned first) {
    for (;;) {
        const Stop stop = resume(first);
        for (unsigned thread = first + 1; thread < first + 32 && thread < n_threads; ++thread)
            if (resume(thread) != stop) return 0;
        if (stop != AT_WARP_BARRIER) return stop;
    }
}

static bool run_fibres() {
    static unsigned n_started;
    while (n_started < n_threads) start(n_started++);
    for (unsigned block = 0; block < n_blocks; ++block) {
        blockIdx = unravel(block, gridDim);
        for (int stop = 0; stop != FINISHED;) {
            bool together = (stop = run_warp(0));
            for (unsigned first = 32; together && first < n_threads; first += 32) together = run_warp(first) == stop;
            if (!together) return n_started = 0;
        }
    }
    return true;
}

static pthread_barrier_t block_barrier, warp_barriers[32];
static thread_local unsigned warp;

static void* host_thread(void* thread) {
    threadIdx = unravel((size_t)thread, blockDim);
    warp = (size_t)thread / 32;
    for (unsigned block = 0; block < n_blocks; ++block) {
        blockIdx = unravel(block, gridDim);
        body();
        pthread_barrier_wait(&block_barrier);
    }
    return nullptr;
}

static void run_threads() {
    pthread_t threads[1024];
    pthread_barrier_init(&block_barrier, nullptr, n_threads);
    for (unsigned first = 0; first < n_threads; first += 32)
        pthread_barrier_init(&warp_barriers[first / 32], nullptr, min(32, n_threads - first));
    for (size_t thread = 0; thread < n_threads; ++thread)
        pthread_create(&threads[thread], nullptr, host_thread, (void*)thread);
    for (unsigned thread = 0; thread < n_threads; ++thread) pthread_join(threads[thread], nullptr);
}

static int launch(void (*kernel)(), const Index* sizes, void** values, Mode how) {
    gridDim = sizes[0], blockDim = sizes[1], body = kernel, arguments = values, mode = how;
    n_blocks = gridDim.x * gridDim.y * gridDim.z, n_threads = blockDim.x * blockDim.y * blockDim.z;
    if (mode == FIBRES) return !run_fibres();
    mode == LOOP ? run_loop() : run_threads();
    return 0;
}

template <typename... Parameters, size_t... at>
void unpack(void (*kernel)(Parameters...), std::index_sequence<at...>) { kernel(*(Parameters*)arguments[at]...); }

template <typename... Parameters>
void call(void (*kernel)(Parameters...)) { unpack(kernel, std::index_sequence_for<Parameters...>()); }

// As NumPy spells a dtype, after * for a pointer or & for a pointer to const.
template <typename Parameter>
int spell(char* text) {
    using T = std::remove_pointer_t<Parameter>;
    const char* access = !std::is_pointer_v<Parameter> ? "" : std::is_const_v<T> ? "&" : "*";
    const char kind = std::is_class_v<T> ? 'V' : std::is_floating_point_v<T> ? 'f' : std::is_signed_v<T> ? 'i' : 'u';
    return sprintf(text, "%s%c%zu ", access, kind, sizeof(T));
}

template <typename... Parameters>
const char* describe(void (*)(Parameters...)) {
    static char text[512];
    char* end = text;
    ((end += spell<Parameters>(end)), ...);
    return text;
}

}  // namespace runner

static void __syncthreads() {
    using namespace runner;
    mode == FIBRES ? yield(AT_BLOCK_BARRIER) : (void)pthread_barrier_wait(&block_barrier);
}

static void __syncwarp() {
    using namespace runner;
    mode == FIBRES ? yield(AT_WARP_BARRIER) : (void)pthread_barrier_wait(&warp_barriers[warp]);
}

#define EXPORT(kernel) \
    extern "C" const char* parameters() { return runner::describe(kernel); } \
    extern "C" int launch(const Index* sizes, void** values, runner::Mode mode) { \
        return runner::launch([] { runner::call(kernel); }, sizes, values, mode); \
    }
