// Runs cert-manager's ACME controllers, or with `--domain` its HTTP-01 solver. cert-manager's own commands are in
// modules that Go cannot fetch, so this only starts what its library holds.
package main

import (
	"context"
	"flag"
	"log"
	"os"
	"time"

	"github.com/cert-manager/cert-manager/pkg/controller"
	_ "github.com/cert-manager/cert-manager/pkg/controller/acmechallenges"
	_ "github.com/cert-manager/cert-manager/pkg/controller/acmeorders"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificate-shim/ingresses"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificaterequests/acme"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificaterequests/approver"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificates/issuing"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificates/keymanager"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificates/readiness"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificates/requestmanager"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificates/trigger"
	_ "github.com/cert-manager/cert-manager/pkg/controller/issuers"
	_ "github.com/cert-manager/cert-manager/pkg/issuer/acme"
	"github.com/cert-manager/cert-manager/pkg/issuer/acme/http/solver"
	"github.com/cert-manager/cert-manager/pkg/logs"
	"k8s.io/apimachinery/pkg/api/resource"
)

func main() {
	var challenge solver.HTTP01Solver
	flags := flag.NewFlagSet("issuer", flag.ExitOnError)
	flags.IntVar(&challenge.ListenPort, "listen-port", 0, "the solver's port")
	flags.StringVar(&challenge.Domain, "domain", "", "the challenge's domain")
	flags.StringVar(&challenge.Token, "token", "", "the challenge's token")
	flags.StringVar(&challenge.Key, "key", "", "the challenge's key")
	kubeconfig := flags.String("kubeconfig", "", "the cluster")
	image := flags.String("solver-image", "", "an image of this program")
	nameserver := flags.String("nameserver", "", "for the solver's self-check")
	_ = flags.Parse(os.Args[1:])
	if challenge.Domain != "" {
		log.Fatal(challenge.Listen(logs.Log))
	}
	log.Fatal(runControllers(*kubeconfig, *image, *nameserver))
}

func runControllers(kubeconfig, image, nameserver string) error {
	options := controller.ContextOptions{Kubeconfig: kubeconfig, KubernetesAPIQPS: 100, KubernetesAPIBurst: 100}
	options.ACMEOptions = controller.ACMEOptions{
		HTTP01SolverImage:                image,
		HTTP01SolverResourceLimitsCPU:    resource.MustParse("1"),
		HTTP01SolverResourceLimitsMemory: resource.MustParse("256Mi"),
		ACMEHTTP01SolverRunAsNonRoot:     true,
		HTTP01SolverNameservers:          []string{nameserver},
		DNS01CheckRetryPeriod:            time.Second,
	}
	options.MaxConcurrentChallenges = 1
	options.CertificateRequestMinimumBackoffDuration = time.Hour
	options.CertificateRequestMaximumBackoffDuration = time.Hour

	running := logs.NewContext(context.Background(), logs.Log)
	factory, err := controller.NewContextFactory(running, options)
	if err != nil {
		return err
	}
	ended := make(chan error)
	for _, construct := range controller.Known() {
		made, err := construct(factory)
		if err != nil {
			return err
		}
		go func() { ended <- made.Run(1, running) }()
	}
	shared, err := factory.Build()
	if err != nil {
		return err
	}
	shared.SharedInformerFactory.Start(running.Done())
	shared.KubeSharedInformerFactory.Start(running.Done())
	shared.HTTP01ResourceMetadataInformersFactory.Start(running.Done())
	return <-ended
}
