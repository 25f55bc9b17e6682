import java.io.FileReader;
import weka.clusterers.Cobweb;
import weka.core.Instances;

/** Prints the seconds that Weka's warm COBWEB takes on an ARFF file, each row's concept, and the tree. */
public class WekaCobweb {
    public static void main(String[] arguments) throws Exception {
        Instances rows = new Instances(new FileReader(arguments[0]));
        Cobweb model = null;
        double best = Double.POSITIVE_INFINITY;
        long began = System.nanoTime();
        for (int run = 0; run < 2 || System.nanoTime() - began < 2e9; run++) {
            model = new Cobweb();
            long start = System.nanoTime();
            model.buildClusterer(rows);
            best = Math.min(best, (System.nanoTime() - start) / 1e9);
        }
        System.out.println(best);
        for (int row = 0; row < rows.numInstances(); row++) {
            System.out.print(model.clusterInstance(rows.instance(row)) + " ");
        }
        System.out.println("\n" + model);
    }
}
