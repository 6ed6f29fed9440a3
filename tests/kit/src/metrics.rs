//! One scrape in Prometheus's text format.

pub struct Metrics {
    pub text: String,
}

impl Metrics {
    /// The values of the series that match a selector like `name` or `name{a="1",b="2"}`. Labels that the
    /// selector leaves out may have any value.
    pub fn values(&self, selector: &str) -> Vec<f64> {
        let (name, wanted) = split(selector);
        let samples = self.text.lines().filter(|line| !line.starts_with('#'));
        samples
            .filter_map(|line| line.rsplit_once(' '))
            .filter(|(series, _)| {
                let (found, labels) = split(series);
                found == name && wanted.iter().all(|label| labels.contains(label))
            })
            .map(|(_, value)| value.parse().expect("a sample ends with a number"))
            .collect()
    }

    /// The sum of the matching series, or `None` if there are none.
    pub fn get(&self, selector: &str) -> Option<f64> {
        self.values(selector).into_iter().reduce(|sum, value| sum + value)
    }
}

fn split(series: &str) -> (&str, Vec<&str>) {
    let Some((name, labels)) = series.split_once('{') else {
        return (series, Vec::new());
    };
    (name, labels.strip_suffix("\"}").unwrap_or(labels).split("\",").collect())
}
