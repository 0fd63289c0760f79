/* What pip puts on PATH. It becomes the program of its name in the Python package, where the
 * libraries are. A script in Python would take longer to start than most commands take to run. */
#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* As a shell reports them. */
enum {
    EXIT_CANNOT_RUN = 126,
    EXIT_NO_SUCH_COMMAND = 127,
};

/* Adds what matches `pattern` in `folder`, whose own name is no pattern. */
static void search(const char *folder, const char *pattern, glob_t *found)
{
    char text[3 * PATH_MAX];
    size_t size = 0;
    for (; *folder; folder++) {
        if (strchr("\\*?[", *folder))
            text[size++] = '\\';
        text[size++] = *folder;
    }
    (void)snprintf(text + size, sizeof text - size, "/%s", pattern);
    (void)glob(text, found->gl_pathc ? GLOB_APPEND : 0, NULL, found);
}

/* Several Pythons may share a prefix, such as ~/.local. The last to install wrote this launcher. */
static const char *newest(const glob_t *found)
{
    const char *path = NULL;
    time_t latest = 0;
    for (size_t i = 0; i < found->gl_pathc; i++) {
        struct stat facts;
        if (stat(found->gl_pathv[i], &facts) == 0 && (!path || facts.st_mtime > latest)) {
            path = found->gl_pathv[i];
            latest = facts.st_mtime;
        }
    }
    return path;
}

int main(int argc, char **argv)
{
    char prefix[PATH_MAX];
    if (!realpath("/proc/self/exe", prefix)) {
        perror(PROGRAM ": cannot read /proc/self/exe");
        return EXIT_CANNOT_RUN;
    }
    for (int level = 0; level < 2 && *prefix; level++)
        *strrchr(prefix, '/') = '\0';

    glob_t found = {0};
    search(prefix, "lib*/python3*/*-packages/tensord/" PROGRAM, &found);
    if (!found.gl_pathc)
        search(prefix, "tensord/" PROGRAM, &found); /* pip install --target */
    const char *path = newest(&found);
    if (path) {
        execv(path, argv);
        (void)fprintf(stderr, PROGRAM ": cannot run %s: %s\n", path, strerror(errno));
    } else {
        (void)fprintf(stderr, PROGRAM ": the Python package tensord is not under %s/\n", prefix);
    }
    globfree(&found);
    return path ? EXIT_CANNOT_RUN : EXIT_NO_SUCH_COMMAND;
}
