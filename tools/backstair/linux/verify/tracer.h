/* Runs a program under ptrace, and has every instruction in scope checked. */
#ifndef BACKSTAIR_VERIFY_TRACER_H
#define BACKSTAIR_VERIFY_TRACER_H

#include "judge.h"

/* Gives the program's wait status. Returns false after printing why it could not be run. */
bool tracer_run(char **arguments, scope *watched, judge *checker, int *wait_status);

#endif
