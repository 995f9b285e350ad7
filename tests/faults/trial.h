/* Runs a scenario once for each call that can fail, each time in a new child, so that every run is
 * a first use. A run must report what an undisturbed one does, or a part of that with a complaint
 * that names the cause, and must leave no memory, mapping or descriptor behind. */
#ifndef BKS_TESTS_FAULTS_TRIAL_H
#define BKS_TESTS_FAULTS_TRIAL_H

#include <backstair/base.h>

/* One line of the report. It must stand by itself, since those before it may be missing. */
void trial_fact(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* An error or warning that a user would see. */
void trial_complaint(const char *text);

/* Complains unless `status` is BKS_OK. */
bool trial_ok(bks_status status, const bks_error *error);

/* Ends the run as a failure. */
#define TRIAL_EXPECT(condition) ((condition) ? (void)0 : trial_abandon(#condition, __LINE__))
_Noreturn void trial_abandon(const char *what, int line);

typedef struct trial {
    void (*scenario)(void);
    unsigned kinds; /* FAULT_* */
    /* The library keeps some things for the life of the process, such as the registry. Then a run
     * ends with an undisturbed one, and must hold what two undisturbed ones do. */
    bool has_lasting_state;
    /* libdw frees none of its scratch memory when its handler for a lack of memory is called. */
    bool may_lose_scratch;
} trial;

/* Prints the undisturbed report, then "runs N complaints N". Returns the exit status. */
int trial_run(const trial *plan);

#endif
