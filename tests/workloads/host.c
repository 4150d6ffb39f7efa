/* A program that loads Python once the file `go` exists: host LIBRARY KEYS ARGUMENTS... */

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int count, char **words) {
    /* glibc stores only its first 32 keys in the thread's own block. */
    pthread_key_t key;
    for (int keys = atoi(words[2]); keys > 0; keys--) pthread_key_create(&key, NULL);
    while (access("go", F_OK)) usleep(50000);
    usleep(200000);
    void *library = dlopen(words[1], RTLD_NOW | RTLD_GLOBAL);
    if (!library) return fputs(dlerror(), stderr), 1;
    int (*python)(int, char **) = dlsym(library, "Py_BytesMain");
    words[2] = words[0];
    return python(count - 2, words + 2);
}
