/* Prints the kind of the dump that it is given, or why that cannot be opened. With a second
 * argument it insists on a core. */
#include <backstair/open.h>
#include <stdio.h>

int main(int count, char **arguments) {
    bks_target *target;
    bks_error error;
    bks_status status = count > 2 ? bks_target_open_core(arguments[1], NULL, &target, &error)
                                  : bks_target_open(arguments[1], NULL, &target, &error);
    if (status != BKS_OK) {
        puts(error.message);
        return 1;
    }
    puts(bks_target_kind(target));
    bks_target_destroy(target);
    return 0;
}
