/* A guest's only task: runs each line of /jobs, "NAME [VARIABLE=VALUE]... PROGRAM ARGUMENT...",
 * and powers off.
 * The job named "background" is left running once it has printed, and PID stands for its id. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

enum { MOST_WORDS = 32 };

static char background[16];

static pid_t start(char **words, int output) {
    pid_t pid = fork();
    if (pid)
        return pid;
    dup2(output, STDOUT_FILENO);
    while (words[1] && strchr(words[0], '='))
        putenv(*words++);
    execv(words[0], words);
    perror(words[0]);
    _exit(127);
}

static void start_in_background(char **words) {
    int ends[2];
    char byte;
    if (pipe(ends))
        return;
    pid_t pid = start(words, ends[1]);
    close(ends[1]);
    if (read(ends[0], &byte, 1) == 1)
        (void)snprintf(background, sizeof background, "%d", (int)pid);
}

static void run(char *line) {
    char *words[MOST_WORDS + 1] = {0};
    const char *name = strtok(line, " \n");
    for (int i = 0; i < MOST_WORDS && (words[i] = strtok(NULL, " \n")); i++)
        if (!strcmp(words[i], "PID"))
            words[i] = background;
    if (!name || !words[0])
        return;
    if (!strcmp(name, "background")) {
        start_in_background(words);
        return;
    }
    int status = -1;
    dprintf(STDOUT_FILENO, "@begin %s\n", name);
    waitpid(start(words, STDOUT_FILENO), &status, 0);
    dprintf(STDOUT_FILENO, "@end %d\n", WIFEXITED(status) ? WEXITSTATUS(status) : -1);
}

int main(void) {
    mkdir("/dev", 0755);
    mkdir("/proc", 0755);
    mkdir("/sys", 0755);
    mkdir("/tmp", 0777);
    mount("sys", "/sys", "sysfs", 0, NULL);
    mount("dev", "/dev", "devtmpfs", 0, NULL);
    mount("proc", "/proc", "proc", 0, NULL);
    int console = open("/dev/console", O_RDWR);
    for (int file = 0; console >= 0 && file < 3; file++)
        dup2(console, file);
    /* The archive has no folders. */
    FILE *jobs = symlink("/", "/lib") || symlink("/", "/bin") ? NULL : fopen("/jobs", "re");
    char line[512];
    while (jobs && fgets(line, sizeof line, jobs))
        run(line);
    if (jobs)
        (void)fclose(jobs);
    tcdrain(STDOUT_FILENO);
    return reboot(RB_POWER_OFF);
}
