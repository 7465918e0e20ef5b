// Runs its arguments as steps against mock_cupti.c and mock_nvtx.c, such as: init launch=100 sleep=50 copy exit=3
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

void mock_init(void), mock_launch(int), cudaMemcpy(int), mock_profile(int), mock_take_over(void);
void mock_copy_batch(int), mock_launch_graph(int), mock_use_second_gpu(void), mock_order_work(void);
void mock_hoard(int), mock_cause_fault(void);
void mock_capture_launch(void), mock_instantiate(void), mock_update_graph(long), mock_replay(void);
int mock_hooks_getters(void);
void mock_allocate(long, int), mock_map_memory(void), mock_page(void), mock_launch_host_function(int);
void nvtx_load(void), nvtx_push(const char *), nvtx_pop(void), nvtx_end(long), nvtx_use_payloads(void);
void nvtx_fork_while_registering(int);

static void *launch(void *count) {
  for (long done = 0; done < (long)count; done++) mock_launch(1);
  return 0;
}

static void launch_on_8_threads(long count) {
  pthread_t threads[8];
  for (int each = 0; each < 8; each++) pthread_create(&threads[each], 0, launch, (void *)count);
  for (int each = 0; each < 8; each++) pthread_join(threads[each], 0);
}

void download_result(void) { cudaMemcpy(2); }

void work_on_host(long ms) {
  for (clock_t end = clock() + ms * (CLOCKS_PER_SEC / 1000); clock() < end;)
    for (volatile int turn = 0; turn < 100000; turn++) {}
}

// Fails if the sleep is cut short, as a signal would cut it.
void nap(long ms) { if (usleep(ms * 1000)) abort(); }

static volatile sig_atomic_t signals;
static void count_signal(int signal) { signals++; }

int main(int count, char **steps) {
  for (char **step = steps + 1; *step; step++) {
    char *value = strchrnul(*step, '=');
    if (*value) *value++ = 0;
    long number = atol(value);
#define STEP(name) else if (!strcmp(*step, name))
    if (0) {}
    STEP("init") mock_init();
    STEP("launch") launch((void *)number);
    STEP("threads") launch_on_8_threads(number);
    STEP("untimed") mock_launch(0);
    STEP("copy") download_result();
    STEP("copy-on-device") cudaMemcpy(3);
    STEP("profile") mock_profile(number);
    STEP("take-over") mock_take_over();
    STEP("batch") mock_copy_batch(number);
    STEP("graph") mock_launch_graph(number);
    STEP("capture") mock_capture_launch();
    STEP("capture-again") mock_capture_launch();
    STEP("instantiate") mock_instantiate();
    STEP("update") mock_update_graph(number);
    STEP("replay") mock_replay();
    STEP("exit-if-getters-hooked") { if (mock_hooks_getters()) exit(1); }
    STEP("second-gpu") mock_use_second_gpu();
    STEP("order") mock_order_work();
    STEP("hoard") mock_hoard(number);
    STEP("fault") mock_cause_fault();
    STEP("allocate") mock_allocate(number, 0);
    STEP("managed") mock_allocate(number, 1);
    STEP("map") mock_map_memory();
    STEP("page") mock_page();
    STEP("host-function") mock_launch_host_function(number);
    STEP("work") work_on_host(number);
    STEP("nap") nap(number);
    STEP("nvtx") nvtx_load();
    STEP("push") nvtx_push(value);
    STEP("pop") nvtx_pop();
    STEP("end") nvtx_end(number);
    STEP("payloads") nvtx_use_payloads();
    STEP("fork-while-registering") nvtx_fork_while_registering(number);
    STEP("sleep") usleep(number * 1000);
    STEP("say") puts(value), fflush(stdout);
    STEP("read") getchar();
    STEP("count") signal(number, count_signal);
    STEP("await") for (int ms = 0; !signals && ms < 30000; ms++) usleep(1000);
    STEP("exit-with-count") exit(signals);
    STEP("close-all") for (int file = 3; file < 64; file++) close(file);
    // The child goes on with the steps; the parent waits for it and skips this many, or fails if it did.
    STEP("fork") { int status; if (fork() && (wait(&status), step += number, status)) exit(1); }
    STEP("exit") exit(number);
    STEP("_exit") _exit(number);
    STEP("kill") raise(number);
    else abort();
  }
}
