//! Metrics as declared data, and one scrape's worth of their series.

use std::collections::BTreeMap;

use prometheus::proto::MetricType::COUNTER;
use prometheus::proto::{self, MetricFamily, MetricType};

use super::histogram::{Histogram, Scale};

/// A metric's declaration.
pub struct Metric {
    pub name: &'static str,
    pub kind: MetricType,
    pub labels: &'static [&'static str],
    pub help: &'static str,
}

macro_rules! metrics {
    ($list:ident: $($constant:ident $kind:ident $name:literal [$($label:ident),*] $help:literal,)*) => {
        $(const $constant: &Metric = &Metric { name: $name, kind: $kind, labels: &[$(stringify!($label)),*], help: $help };)*
        pub const $list: &[&Metric] = &[$($constant),*];
    };
}

pub(super) use metrics;

#[derive(Default)]
pub struct Scrape {
    families: BTreeMap<&'static str, MetricFamily>,
    /// On every series.
    labels: Vec<proto::LabelPair>,
}

impl Scrape {
    pub fn with_labels<const N: usize>(labels: [(&str, &String); N]) -> Self {
        Self { families: BTreeMap::new(), labels: labels.map(|(name, value)| label(name, value)).into() }
    }

    pub fn finish(self) -> Vec<MetricFamily> {
        self.families.into_values().collect()
    }

    pub fn add(&mut self, metric: &Metric, labels: &[&str], value: f64) {
        let mut sample = proto::Metric::default();
        if metric.kind == COUNTER {
            let mut counter = proto::Counter::default();
            counter.set_value(value);
            sample.set_counter(counter);
        } else {
            let mut gauge = proto::Gauge::default();
            gauge.set_value(value);
            sample.set_gauge(gauge);
        }
        self.push(metric, labels, sample);
    }

    pub fn add_histogram(&mut self, metric: &Metric, labels: &[&str], scale: &Scale, values: &Histogram) {
        let mut so_far = 0;
        let buckets = scale.bounds.iter().zip(values.counts).map(|(bound, count)| {
            so_far += count;
            let mut bucket = proto::Bucket::default();
            bucket.set_upper_bound(*bound as f64 / scale.per_unit);
            bucket.set_cumulative_count(so_far);
            bucket
        });
        let (mut histogram, mut sample) = (proto::Histogram::default(), proto::Metric::default());
        histogram.set_bucket(buckets.collect());
        histogram.set_sample_count(values.count());
        histogram.set_sample_sum(values.sum as f64 / scale.per_unit);
        sample.set_histogram(histogram);
        self.push(metric, labels, sample);
    }

    fn push(&mut self, metric: &Metric, labels: &[&str], mut sample: proto::Metric) {
        let pairs = metric.labels.iter().zip(labels).map(|(name, value)| label(name, value));
        sample.set_label(self.labels.iter().cloned().chain(pairs).collect());
        let family = self.families.entry(metric.name).or_insert_with(|| {
            let mut family = MetricFamily::default();
            family.set_name(metric.name.to_owned());
            family.set_help(metric.help.to_owned());
            family.set_field_type(metric.kind);
            family
        });
        family.mut_metric().push(sample);
    }
}

fn label(name: &str, value: &str) -> proto::LabelPair {
    let mut pair = proto::LabelPair::default();
    pair.set_name(name.to_owned());
    pair.set_value(value.to_owned());
    pair
}
