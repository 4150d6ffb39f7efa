#!/busybox sh
# The first process of a guest. It runs the functions of /steps.sh that $steps names, each in a
# folder of its own, and sends those folders out through the console.

/busybox mkdir -p /applets /dev /out /proc /sys /tmp
/busybox --install -s /applets
export PATH=/programs:/applets LD_LIBRARY_PATH=/driver SIMULATED_GPU_DIR=/tmp/gpu
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
uname -r > /out/release

. /steps.sh
for step in $(echo "$steps" | tr , ' '); do
    echo "$step starts at $(cut -d ' ' -f 1 /proc/uptime) s"
    rm -rf /tmp/gpu
    mkdir /tmp/gpu "/out/$step"
    cd "/out/$step"
    (sleep 280; echo "$step is stuck"; tail log /proc/[0-9]*/task/*/stack; poweroff -f) &
    watchdog=$!
    (set -e; "$step") > log 2>&1 < /dev/null
    echo $? > status
    kill $watchdog
    [ ! -f /tmp/gpu/truth.log ] || mv /tmp/gpu/truth.log .
done

echo "all ends at $(cut -d ' ' -f 1 /proc/uptime) s"
dmesg -n 1
echo === files
tar -cz -C /out . | base64
echo === end
poweroff -f
