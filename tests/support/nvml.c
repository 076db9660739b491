/* A stand-in for libnvidia-ml, so that the real pynvml can be run without a GPU.
 *
 * Every call rereads the file $FAKE_NVML, which has a line for each GPU:
 *     TOTAL_MB USED_MB FOREIGN_PID STATE
 * where STATE is ok, lost (it has fallen off the bus) or coy (queries are not supported).
 * Without the file, there is no driver.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3, INSUFFICIENT_SIZE = 7, DRIVER_NOT_LOADED = 9, GPU_IS_LOST = 15 };

typedef struct { unsigned long long total, used; unsigned pid; char state[8]; } Gpu;
typedef struct { unsigned long long total, free, used; } Memory;
typedef struct { unsigned gpu, memory; } Utilization;
typedef struct { unsigned pid; unsigned long long memory; unsigned gpu_instance, compute_instance; } Process;

static int read_gpus(Gpu gpus[16]) {
    FILE *file = fopen(getenv("FAKE_NVML"), "r");
    if (!file) return -1;
    int n = 0;
    while (n < 16 && fscanf(file, "%llu %llu %u %7s", &gpus[n].total, &gpus[n].used, &gpus[n].pid, gpus[n].state) == 4)
        n++;
    fclose(file);
    return n;
}

/* A handle is the GPU's index plus one. */
static int query(intptr_t handle, Gpu *gpu) {
    Gpu gpus[16];
    if (handle > read_gpus(gpus) || !strcmp(gpus[handle - 1].state, "lost")) return GPU_IS_LOST;
    *gpu = gpus[handle - 1];
    return strcmp(gpu->state, "coy") ? SUCCESS : NOT_SUPPORTED;
}

int nvmlInitWithFlags(unsigned flags) { Gpu gpus[16]; return read_gpus(gpus) < 0 ? DRIVER_NOT_LOADED : SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) { Gpu gpus[16]; *count = read_gpus(gpus); return SUCCESS; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, intptr_t *handle) {
    Gpu gpu;
    *handle = index + 1;
    return query(*handle, &gpu) == GPU_IS_LOST ? GPU_IS_LOST : SUCCESS;
}

int nvmlDeviceGetUUID(intptr_t handle, char *text, unsigned size) {
    snprintf(text, size, "GPU-%ldc0ffee", (long)handle - 1);
    return SUCCESS;
}

int nvmlDeviceGetName(intptr_t handle, char *text, unsigned size) { snprintf(text, size, "Stand-in GPU"); return SUCCESS; }
int nvmlSystemGetProcessName(unsigned pid, char *text, unsigned size) { snprintf(text, size, "/usr/bin/Xorg"); return SUCCESS; }

int nvmlDeviceGetMemoryInfo(intptr_t handle, Memory *memory) {
    Gpu gpu = {0};
    int status = query(handle, &gpu);
    *memory = (Memory){gpu.total << 20, (gpu.total - gpu.used) << 20, gpu.used << 20};
    return status;
}

int nvmlDeviceGetUtilizationRates(intptr_t handle, Utilization *rates) {
    Gpu gpu;
    *rates = (Utilization){17, 5};
    return query(handle, &gpu);
}

int nvmlDeviceGetComputeRunningProcesses_v3(intptr_t handle, unsigned *count, Process *processes) {
    Gpu gpu;
    *count = 0;
    return query(handle, &gpu);
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(intptr_t handle, unsigned *count, Process *processes) {
    Gpu gpu;
    int status = query(handle, &gpu);
    if (status) return status;
    *count = gpu.pid != 0;
    if (!gpu.pid) return SUCCESS;
    if (!processes) return INSUFFICIENT_SIZE;
    processes[0] = (Process){gpu.pid, gpu.used << 20, 0, 0};
    return SUCCESS;
}
