/** Fifty threads that wait twenty calls deep, until the standard input ends. */
public class Waiters {
    static void throughLayers(int depth) {
        if (depth > 0) {
            throughLayers(depth - 1);
        }
        java.util.concurrent.locks.LockSupport.park();
    }

    public static void main(String[] arguments) throws java.io.IOException {
        for (int i = 0; i < 50; i++) {
            Thread thread = new Thread(() -> throughLayers(20));
            thread.setDaemon(true);
            thread.start();
        }
        System.out.println();
        System.in.readAllBytes();
    }
}
