/* Makes the working folder act as NFS does at a quota: it takes each write, and loses it later.
   REFUSES names the call that tells so, `sync` or `close`. */

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int loses(int file, const char *call) {
    char link[32], path[PATH_MAX] = "", folder[PATH_MAX];
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (readlink(link, path, sizeof path - 1) < 0 || !strrchr(path, '/')) return 0;
    *strrchr(path, '/') = 0;
    return !strcmp(getenv("REFUSES"), call) && !strcmp(path, getcwd(folder, sizeof folder)) &&
           ftruncate(file, 0) == 0;
}

static int refuse(void) {
    errno = EDQUOT;
    return -1;
}

int fdatasync(int file) { return loses(file, "sync") ? refuse() : syscall(SYS_fdatasync, file); }

int close(int file) {
    int has_lost = loses(file, "close"), status = syscall(SYS_close, file);
    return has_lost ? refuse() : status;
}
