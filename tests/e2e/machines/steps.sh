# What the guests can be asked to do. The tests check the files that each function leaves.

workloads=/source/tests/workloads

# Records a workload from its start. The first argument is gpuprof's flags.
launch() {
    flags=$1 script=$2
    shift 2
    gpuprof record $flags -- python3 "$workloads/$script" "$@"
}

# Starts a workload as $job, which goes on from its "ready" when descriptor 3 is closed.
start() {
    script=$1
    shift
    mkfifo /tmp/gpu/input
    python3 "$workloads/$script" "$@" < /tmp/gpu/input > said &
    job=$!
    exec 3> /tmp/gpu/input
    until grep -qs ready said; do kill -0 $job; sleep 0.2; done
}

# Attaches to $job, and lets it run to its end.
follow() {
    gpuprof record -p $job "$@" 2> summary 3>&- &
    until grep -qs Ctrl-C summary; do kill -0 $!; sleep 0.2; done
    exec 3>&-
    wait $!
    cat summary
}

# Records a job that is asleep. The arguments are a command to put before gpuprof.
look_at_sleeper() {
    if [ ! -f /tmp/sleeper ]; then
        start locked.py
        echo $job > /tmp/sleeper
        sleep 1
    fi
    "$@" gpuprof record -p "$(cat /tmp/sleeper)" -d 1
}

hide_btf() { mount -t tmpfs none /sys/kernel/btf; trap 'umount /sys/kernel/btf' EXIT; }

lock_down() {
    mount -t securityfs none /sys/kernel/security
    trap 'umount /sys/kernel/security' EXIT
    grep -qF "[$1]" /sys/kernel/security/lockdown || echo "$1" > /sys/kernel/security/lockdown
}

counts() { SIMULATED_GPU_LOG=1 launch '--budget off -r 20' counts.py 25; }

# As under Secure Boot, which must change nothing.
attach() { lock_down integrity; look_at_sleeper; }

ioctls() { launch '--budget 0.1% -r 20' thick.py ioctls 2500; }

overlays() {
    insmod "/modules/linux-$(uname -r | cut -d . -f 1,2).ko"
    mkdir /tmp/empty
    for name in one two; do
        mkdir /tmp/$name
        mount -t overlay -o lowerdir=/driver/:/tmp/empty overlay /tmp/$name
    done
}

# After `overlays`, gpuprof finds the driver through one of them, and the job through the other.
flood() {
    export SIMULATED_KERNEL_MICROSECONDS=1 LD_LIBRARY_PATH=/tmp/one:/driver
    gpuprof record --budget 1% -r 20 -- \
        env LD_LIBRARY_PATH=/tmp/two:/driver python3 $workloads/thick.py flood 250
}

# The job sends its recorder this signal, and watches the probes go. No earlier ones may be left.
end_recorder() {
    start breakpoints.py "$1" cuMem
    gpuprof record -p $job -r 1 2> summary 3>&- &
    until grep -qs Ctrl-C summary; do kill -0 $!; sleep 0.2; done
    ls -l /proc/$!/fd | grep -c perf_event > perf_events
    echo $! >&3
    wait $job
}

interrupted() { end_recorder SIGINT; }

killed() { end_recorder SIGKILL; }

no_btf() { hide_btf; look_at_sleeper; }

# Debian no longer has a kernel before 5.10. This one then calls itself 2.6, and has as little BTF.
old_kernel() { hide_btf; look_at_sleeper /programs/setarch --uname-2.6; }

# It cannot be lifted, so these two come last.
lockdown() { lock_down confidentiality; look_at_sleeper; }

# As in a container, which has no securityfs.
unseen_lockdown() { look_at_sleeper; }

doctor() { gpuprof doctor; }

# These attach, since an agent still busy with Python's start would find their library gone.
layers() { cp /built/liblayers.so .; start layers.py; follow --budget off -r 49; }

bare_layers() { cp /built/bare.so liblayers.so; start layers.py; follow --budget off -r 49; }

twins() { cp /built/liblayers.so .; start twins.py; follow --budget off -r 20; }

states() { launch '--budget off -r 20' states.py /tmp/synced; }

gpu_wait() { SIMULATED_GPU_LOG=1 launch '--budget off -r 49' waits.py cuStreamSynchronize spin; }

stubs() {
    export SIMULATED_GPU_LOG=1
    start stubs.py /built/libmodel.so
    follow --budget off -r 20
}

kernel_times() {
    export SIMULATED_GPU_LOG=1 GPUPROF_LIBCUPTI=/driver/cupti/libcupti.so.12 XDG_CACHE_HOME=/tmp
    launch '--budget off -r 20 --kernel-times' operations.py
}

offsets() { for program in /built/offsets-*; do $program > "${program##*/}"; done; }

jetson() {
    hide_btf
    mount -t tmpfs none /sys/devices/platform
    trap 'umount /sys/kernel/btf /sys/devices/platform' EXIT
    mkdir /sys/devices/platform/gpu.0
    echo 734 > /sys/devices/platform/gpu.0/load
    export SIMULATED_NVML_FAILING=all
    start waits.py cuStreamSynchronize sleep
    follow -r 20
}
