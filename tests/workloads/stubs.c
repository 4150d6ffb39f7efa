/* Host code in the shapes that nvcc and the C++ compiler leave behind for `kernel<<<...>>>()`. */

void __cudaRegisterFunction(const void *stub, const char *name);
int __cudaGetKernel(void **handle, const void *stub);
int __cudaPopCallConfiguration(void);
int __cudaLaunchKernel(void *handle);
int cudaLaunchKernel(const void *stub);

static volatile int status;

#define LAUNCH(stub) \
    static void *handle; \
    if (!handle) __cudaGetKernel(&handle, stub); \
    status = __cudaPopCallConfiguration() ?: __cudaLaunchKernel(handle)

/* The stub may be inlined into a local function with the kernel's name. */
static void scale(void) __asm__("_ZN2nnL5scaleIfEEvPT_i");
__attribute__((noipa)) static void scale(void) { LAUNCH(scale); }

/* An exported one finds its own address through the GOT. This is also the older way to launch. */
void relu(void) __asm__("_Z4reluPf");
__attribute__((noipa)) void relu(void) { status = __cudaPopCallConfiguration() ?: cudaLaunchKernel(relu); }

/* Sometimes the stub stays apart, and the kernel's function only jumps to it. */
static void saxpy(void) __asm__("_Z5saxpyPfi");
static void saxpy_stub(void) __asm__("_Z25__device_stub__Z5saxpyPfiPfi");
__attribute__((noipa)) static void saxpy_stub(void) { LAUNCH(saxpy); }
__attribute__((noipa)) static void saxpy(void) { saxpy_stub(); }

/* Most stubs are inlined into their callers. */
__attribute__((noipa)) static void inlined(void) { LAUNCH(saxpy); }

/* A library's helper launches whichever kernel it is given. */
__attribute__((noipa)) static void helper(const void *stub) { status = cudaLaunchKernel(stub); }
__attribute__((noipa)) static void through_helper(void) { helper(scale), status = 0; }

/* One call launches either of two kernels, so it can name neither. `cold` keeps it one call. */
__attribute__((noipa, cold)) static void dispatch(void) { status = cudaLaunchKernel(status ? relu : saxpy); }

void register_kernels(void) {
    __cudaRegisterFunction(scale, "_ZN2nn5scaleIfEEvPT_i");
    __cudaRegisterFunction(relu, "_Z4reluPf");
    __cudaRegisterFunction(saxpy, "_Z5saxpyPfi");
}

/* From one Python line and at one depth, so that only the native frames tell them apart. */
void forward(void) {
    static void (*const launchers[])(void) = {scale, relu, relu, saxpy, saxpy, inlined, through_helper, dispatch};
    for (int index = 0; index < 8; index++) launchers[index]();
    status = 0;
}
