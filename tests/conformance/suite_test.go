// Package conformance runs Gateway API's own suite against the chart's postern, on a stand-in node.
// scripts/conformance builds it and starts it in a test cluster.
package conformance

import (
	"context"
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	official "sigs.k8s.io/gateway-api/conformance"
	"sigs.k8s.io/gateway-api/conformance/tests"
	"sigs.k8s.io/gateway-api/conformance/utils/suite"

	"postern.dev/conformance/node"
)

var (
	postern = flag.String("postern", "", "The program for the chart's image")
	echo    = flag.String("echo", "", "The program for the suite's echo image")
	pods    = flag.String("pods", "", "The folder for the Pods' files")
)

var profiles = []suite.ConformanceProfile{
	suite.GatewayHTTPConformanceProfile,
	suite.GatewayGRPCConformanceProfile,
	suite.GatewayTLSConformanceProfile,
	suite.GatewayTCPConformanceProfile,
	suite.GatewayUDPConformanceProfile,
}

// TestConformance runs the tests that the arguments name, or else all whose features the GatewayClass claims.
// The suite's log goes to stdout, and the results to stderr.
func TestConformance(t *testing.T) {
	options := official.DefaultOptions(t)
	for _, profile := range profiles {
		options.ConformanceProfiles = append(options.ConformanceProfiles, profile.Name)
	}
	options.SkipTests = append(options.SkipTests, allBut(t, flag.Args())...)
	// The cluster ends with this process.
	options.CleanupBaseResources = false
	options.Hook = func(t *testing.T, test suite.ConformanceTest, run *suite.ConformanceTestSuite) {
		if t.Skipped() && slices.Contains(flag.Args(), test.ShortName) {
			t.Errorf("%s was asked for and did not run; it needs the features %v", test.ShortName, test.Features)
		}
		if t.Failed() {
			fmt.Fprintln(os.Stderr, "FAILED", test.ShortName)
		} else if !t.Skipped() {
			fmt.Fprintln(os.Stderr, "ok    ", test.ShortName)
		}
	}

	// Not the test's context, which ends before the suite's clean-ups do.
	standIn, err := node.Start(context.Background(), options.RestConfig, node.Options{
		Folder: *pods,
		Programs: map[string]string{
			"postern":                                *postern,
			"registry.k8s.io/gateway-api/echo-basic": *echo,
			"registry.k8s.io/coredns/coredns":        "coredns",
		},
	})
	require.NoError(t, err)
	require.Eventually(t, func() bool {
		var class gatewayv1.GatewayClass
		err := options.Client.Get(t.Context(), client.ObjectKey{Name: options.GatewayClassName}, &class)
		return err == nil && len(class.Status.SupportedFeatures) > 0
	}, options.TimeoutConfig.GWCMustBeAccepted, time.Second, "postern wrote no supportedFeatures; see its log in %s", *pods)

	// Clean-ups run last first, so this follows the parallel tests and the writing of the report.
	t.Cleanup(func() {
		summarise(t, options.ReportOutputPath, flag.NArg() == 0)
		require.Empty(t, standIn.Crashed(), "these Pods crashed; see their logs in %s", *pods)
	})
	official.RunConformanceWithOptions(t, options)
}

// allBut lists the tests to skip so that only the named ones run. Without names it is empty.
func allBut(t *testing.T, names []string) (others []string) {
	if len(names) == 0 {
		return nil
	}
	for _, test := range tests.ConformanceTests {
		others = append(others, test.ShortName)
	}
	for _, name := range names {
		if !slices.Contains(others, name) {
			fmt.Fprintf(os.Stderr, "The suite has no test named %s. It has: %v\n", name, others)
			t.FailNow()
		}
	}
	return slices.DeleteFunc(others, func(name string) bool { return slices.Contains(names, name) })
}
