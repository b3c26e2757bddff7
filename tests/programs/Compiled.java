/** Java frames whose callers are known. The tests find each call's line by its comment. */
public class Compiled {
    static volatile long sink;
    static volatile boolean shouldSleep;

    static void leaf() throws InterruptedException {
        if (shouldSleep) {
            System.out.println();
            Thread.sleep(600_000); // sleeping
        }
        sink += System.nanoTime();
    }

    static void inlined() throws InterruptedException {
        leaf(); // inlined calls leaf
    }

    static void other() {
        for (int i = 0; i < 20; i++) {
            sink += i;
        }
    }

    static void outer() throws InterruptedException {
        inlined(); // outer calls inlined
        other(); // outer calls other
    }

    static void spin(boolean sleeps) {
        long end = System.nanoTime() + 1_000_000_000L;
        try {
            while (System.nanoTime() < end || sleeps) {
                shouldSleep = sleeps && System.nanoTime() > end;
                outer(); // spin calls outer
            }
        } catch (InterruptedException interrupted) {
            throw new IllegalStateException(interrupted);
        }
    }

    public static void main(String[] arguments) {
        new Thread(() -> spin(arguments[0].equals("sleep")), "a name that is lon\u0121er than a comm").start();
    }
}
