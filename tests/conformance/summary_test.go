package conformance

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"text/tabwriter"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	confv1 "sigs.k8s.io/gateway-api/conformance/apis/v1"
	"sigs.k8s.io/gateway-api/conformance/tests"
	"sigs.k8s.io/gateway-api/conformance/utils/suite"
	"sigs.k8s.io/yaml"
)

// summarise prints the counts from the suite's report. A whole run must pass every core test, and skip nothing.
func summarise(t *testing.T, path string, whole bool) {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	var report confv1.ConformanceReport
	require.NoError(t, yaml.Unmarshal(text, &report))

	fmt.Fprintf(os.Stderr, "\nGateway API %s, %s channel\n", report.GatewayAPIVersion, report.GatewayAPIChannel)
	table := tabwriter.NewWriter(os.Stderr, 0, 0, 2, ' ', 0)
	defer table.Flush()
	fmt.Fprintln(table, "PROFILE\tLEVEL\tTESTS\tPASSED\tFAILED\tSKIPPED\tNOT CLAIMED")
	for _, profile := range profiles {
		var core, extended confv1.Statistics
		named := func(found confv1.ProfileReport) bool { return found.Name == string(profile.Name) }
		if at := slices.IndexFunc(report.ProfileReports, named); at >= 0 {
			core = report.ProfileReports[at].Core.Statistics
			if found := report.ProfileReports[at].Extended; found != nil {
				extended = found.Statistics
			}
		}
		row := func(level string, total uint32, counts confv1.Statistics) {
			unclaimed := total - counts.Passed - counts.Failed - counts.Skipped
			fmt.Fprintf(table, "%s\t%s\t%d\t%d\t%d\t%d\t%d\n",
				profile.Name, level, total, counts.Passed, counts.Failed, counts.Skipped, unclaimed)
		}
		coreTests := count(profile.CoreFeatures)
		row("core", coreTests, core)
		row("extended", count(profile.CoreFeatures.Union(profile.ExtendedFeatures))-coreTests, extended)
		if whole {
			assert.Equal(t, coreTests, core.Passed, "core tests of %s that passed", profile.Name)
			assert.Zero(t, extended.Skipped, "extended tests of %s that were claimed and skipped", profile.Name)
		}
	}
}

// count gives the number of tests that need only these features.
func count(features suite.FeaturesSet) (total uint32) {
	for _, test := range tests.ConformanceTests {
		if features.HasAll(test.Features...) {
			total++
		}
	}
	return total
}
