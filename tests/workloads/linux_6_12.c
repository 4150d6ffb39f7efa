/* Preloaded, it gives this kernel a vendor's number, under which upstream's return probes kill. */

#include <string.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

int uname(struct utsname *names) {
    int result = syscall(SYS_uname, names);
    strcpy(names->release, "6.12.0-55.el10.x86_64");
    return result;
}
