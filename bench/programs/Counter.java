import java.util.Map;
import java.util.TreeMap;

/** Run from its source, it keeps HotSpot's class loader, compilers and collector busy. */
public class Counter {
    public static void main(String[] arguments) {
        Map<String, Integer> counts = new TreeMap<>();
        for (int i = 0; i < 1_500_000; i++) {
            counts.merge(String.format("%x", i * 31 % 50_000), 1, Integer::sum);
        }
        System.out.println(counts.keySet().stream().filter(key -> key.matches("a.*")).count());
    }
}
