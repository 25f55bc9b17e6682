// Fits a model and predicts one row. run.sh generates the client and runs this.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	coveyv1 "covey/v1"

	"google.golang.org/grpc"
)

func createTable(rows ...[]float64) *coveyv1.Table {
	table := &coveyv1.Table{}
	for _, values := range rows {
		table.Rows = append(table.Rows, &coveyv1.Row{Values: values})
	}
	return table
}

func main() {
	address := "127.0.0.1:50051"
	if len(os.Args) > 1 {
		address = os.Args[1]
	}
	connection, err := grpc.Dial(address, grpc.WithInsecure())
	if err != nil {
		log.Fatal(err)
	}
	defer connection.Close()
	client := coveyv1.NewClusteringServiceClient(connection)
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	// A request without an algorithm uses AutoCluster.
	table := createTable([]float64{0, 0}, []float64{0, 1}, []float64{9, 9}, []float64{9, 10})
	fitted, err := client.Fit(ctx, &coveyv1.FitRequest{Table: table, Name: "from-go"})
	if err != nil {
		log.Fatal(err)
	}
	row := createTable([]float64{8, 9})
	predicted, err := client.Predict(ctx, &coveyv1.PredictRequest{Model: "from-go", Table: row})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("labels", fitted.Model.Labels.Integers, "predicted", predicted.Labels.Integers)
}
