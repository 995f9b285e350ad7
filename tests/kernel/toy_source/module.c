void wait_here(void);

int module_wait(void) {
    wait_here(); /* the module's line */
    return 1;
}
