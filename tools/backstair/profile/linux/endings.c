#include "profile/linux/endings.h"

#include <signal.h>

#include "host.h"

void endings_catch(bool restarts_calls) {
    struct sigaction action, hangup;
    host_catch_interrupt();
    (void)sigaction(SIGINT, NULL, &action);
    if (!restarts_calls)
        action.sa_flags &= ~SA_RESTART;
    (void)sigaction(SIGINT, &action, NULL);
    /* Under nohup the profile goes on. */
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
        (void)sigaction(SIGHUP, &action, NULL);
    (void)sigaction(SIGTERM, &action, NULL);
}
