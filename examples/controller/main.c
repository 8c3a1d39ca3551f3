/* Swings a simulated pendulum up and balances it. To build and run:
 *
 *     python controller.py
 *     cc main.c controller.o pendulum.o -lm -o swing
 *     ./swing
 */

#include <math.h>
#include <stdio.h>

#include "controller.h"
#include "pendulum.h"

#define PI 3.14159265f

struct memory {
    float state[PENDULUM_ARG0_LENGTH];
    float plan[CONTROLLER_ARG1_LENGTH];
    uint32_t key[CONTROLLER_ARG2_LENGTH];
};

int main(void) {
    static char controller_scratch[CONTROLLER_SCRATCH_BYTES], pendulum_scratch[PENDULUM_SCRATCH_BYTES];
    struct memory now = {{PI, 0}, {0}, {0, 42}}, next; /* Results may not overwrite arguments. */

    puts("step   angle   speed  torque");
    for (int step = 0; step <= 200; step++) {
        float torque;
        if (controller(now.state, now.plan, now.key, &torque, next.plan, next.key, controller_scratch)) return 1;
        if (pendulum(now.state, &torque, next.state, pendulum_scratch)) return 1;
        if (step % 10 == 0)
            printf("%4d %7.3f %7.3f %7.3f\n", step, remainderf(now.state[0], 2 * PI), now.state[1], torque);
        now = next;
    }
    return 0;
}
