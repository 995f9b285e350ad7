/** main, outer, middle and inner, with an argument that says what inner does. */
public class Chain {
    interface Step {
        long inner(long x);
    }

    static final class Busy implements Step {
        public long inner(long x) {
            for (int i = 0; i < 20000; i++) x = x * 31 + (x >>> 7);
            return x;
        }
    }

    static final class Blocked implements Step {
        public long inner(long x) {
            java.util.concurrent.locks.LockSupport.parkNanos(1000000000000L);
            return x;
        }
    }

    static final class Add implements Step {
        public long inner(long x) { return x + 1; }
    }

    static final class Shift implements Step {
        public long inner(long x) { return x ^ (x << 3); }
    }

    static final class Scale implements Step {
        public long inner(long x) { return x * 5; }
    }

    static long middle(Step step, long x) { return step.inner(x) + 1; }

    static long outer(Step[] steps, long x) {
        for (int i = 0; i < 60; i++) x += middle(steps[i % steps.length], x);
        return x;
    }

    public static void main(String[] arguments) {
        Step[] steps = {new Add(), new Shift(), new Scale()};
        if (arguments[0].equals("busy")) steps = new Step[] {new Busy()};
        if (arguments[0].equals("blocked")) steps = new Step[] {new Blocked()};
        System.out.println("ready");
        for (long x = 1; ; ) x = outer(steps, x);
    }
}
