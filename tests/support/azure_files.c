/* Preloaded, it makes the folder $AZURE_FILES refuse what an SMB mount of Azure Files does: links, modes and times. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>

static int refuses(const char *path, int error) {
    const char *share = getenv("AZURE_FILES");
    if (!share || !path || strncmp(path, share, strlen(share))) return 0;
    errno = error;
    return 1;
}

#define REFUSE(name, error, parameters, arguments) \
    int name parameters { return refuses(path, error) ? -1 : ((int(*) parameters)dlsym(RTLD_NEXT, #name))arguments; }

REFUSE(link, EOPNOTSUPP, (const char *old, const char *path), (old, path))
REFUSE(linkat, EOPNOTSUPP, (int a, const char *old, int b, const char *path, int flags), (a, old, b, path, flags))
REFUSE(symlink, EOPNOTSUPP, (const char *target, const char *path), (target, path))
REFUSE(chmod, EPERM, (const char *path, mode_t mode), (path, mode))
REFUSE(utimensat, EPERM, (int at, const char *path, const void *times, int flags), (at, path, times, flags))
