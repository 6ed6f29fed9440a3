//! `convert`: Ingresses as Gateway API manifests on stdout, and on stderr all that they do differently.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::ExitCode;

use crate::output;
use anyhow::ensure;
use clap::Args;
use compiler::convert::{Extensions, Parent, Settings, Translation, translate};
use compiler::objects::Kind;
use compiler::objects::gateway::Body;
use compiler::{NamespacedName, Options, Store, is_dns_name};
use postern_core::spec::Name;
use tools::convert::{Conversion, trial};
use tools::diff::{Table, compare, probes};
use tools::requests::RequestFlags;
use tools::yaml;

use crate::args::{EdgeFlags, SourceFlags, Switch};
use crate::output::{Format, OutputFlags};

const EXAMPLES: &str = "\
Examples:
  postern convert --dialect ingress-nginx > gateway.yaml
  postern convert --manifests ./deploy --gateway infra/public --requests access.log --host shop.example.com

Exit status: 0 nothing differs, 1 something differs or needs attention, 2 could not run.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct ConvertFlags {
    #[command(flatten)]
    gateway: ParentFlags,

    /// Keep every variant that a path matched, with a regex wherever that takes one
    #[arg(long, help_heading = "Routes")]
    full_fidelity: bool,

    /// Withhold each host that has an access rule [default: unless the Gateway's class is known to be postern's]
    #[arg(long, help_heading = "Routes", switch = true, default_value = None)]
    withhold_protected: Option<bool>,

    /// Write RoutePolicies for what no filter can say [default: if the Gateway's class is known to be postern's]
    #[arg(long, help_heading = "Routes", switch = true, default_value = None)]
    route_policies: Option<bool>,

    /// Write `ExternalAuth` filters in place of RoutePolicies, for a Gateway that has that experimental filter
    #[arg(long, help_heading = "Routes", conflicts_with = "route_policies")]
    external_auth_filter: bool,

    #[command(flatten)]
    requests: RequestFlags,

    #[command(flatten)]
    source: SourceFlags,

    #[command(flatten)]
    edge: EdgeFlags,

    #[command(flatten)]
    output: OutputFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Gateway")]
struct ParentFlags {
    /// Attach the routes to this Gateway, and print none
    #[arg(long, value_name = "NS/NAME")]
    gateway: Option<NamespacedName>,

    /// That Gateway's listener for plain HTTP. Repeatable [default: those on port 80]
    #[arg(long, value_name = "NAME", value_parser = name, requires = "gateway")]
    http_listener: Vec<Name>,

    /// That Gateway's listener for HTTPS. Repeatable [default: those on port 443]
    #[arg(long, value_name = "NAME", value_parser = name, requires = "gateway")]
    https_listener: Vec<Name>,

    /// What to call the Gateway that is printed [default: `ingress`, in the routes' namespace or else in `default`]
    #[arg(long, value_name = "NS/NAME", conflicts_with = "gateway")]
    new_gateway: Option<NamespacedName>,

    /// The class of the Gateway that is printed
    #[arg(long, value_name = "NAME", default_value = "postern", value_parser = name, conflicts_with = "gateway")]
    gateway_class: Name,
}

pub async fn run(flags: ConvertFlags) -> anyhow::Result<ExitCode> {
    ensure!(
        !flags.requests.reads_standard_input()
            || !flags.source.manifests.iter().any(|it| it == Path::new("-")),
        "standard input can be read only once. Fix: put the other input in a file"
    );
    let (log, options) = (flags.requests.read()?, flags.source.compile.options());
    let mut loaded = control::load(flags.source.source(), options.clone()).await?;
    // Routes that are already there, perhaps from an earlier run, are not what is being converted.
    loaded.compiled.spec.remove_gateways();
    let used = log.sorted().into_iter().map(|(request, _)| (request.host().into(), request.target().into()));
    let is_postern = flags.gateway.is_postern(&loaded.store, &options);
    let withhold_protected =
        flags.withhold_protected.unwrap_or(!is_postern && flags.route_policies != Some(true));
    let settings = Settings {
        extensions: match flags.route_policies.unwrap_or(is_postern) {
            _ if flags.external_auth_filter => Extensions::AuthFilter,
            true if !withhold_protected => Extensions::RoutePolicy,
            _ => Extensions::None,
        },
        wildcards: true,
        full_fidelity: flags.full_fidelity,
        withhold_protected,
        redirect_whole_host: false,
        grpc_routes: true,
        makes_listeners: flags.gateway.gateway.is_none(),
        used: used.collect(),
    };
    ensure!(
        loaded.store.ingresses().count() > compiler::of_other_classes(&loaded.store, &options).len(),
        "there is no managed Ingress to convert. Fix: check the source, or name the Ingresses' class with \
         `--dialect ingress-nginx` or `--controller-class`"
    );
    let mut translation = translate(&loaded.compiled.spec, &loaded.store, &options, &settings);
    translation.findings.extend(compiler::convert::outside_the_table(
        &loaded.compiled,
        &loaded.store,
        &options,
        settings.extensions,
    ));
    let parent = flags.gateway.parent(&translation);
    let items = translation.objects(&parent);
    let manifests = yaml::documents(&items)?;

    let new = trial::load(&manifests, &translation, &parent, (&loaded.store, &options))?;
    let [old, new] = [loaded, new].map(|side| Table::new(side, flags.edge.edge()));
    let probes = probes(&[&old, &new], &flags.requests.host, flags.requests.scheme);
    let conversion = Conversion {
        api_version: "v1",
        kind: "List",
        items: &items,
        findings: &translation.findings,
        log: (!settings.used.is_empty()).then(|| compare(&old, &new, &log)),
        probes: compare(&old, &new, &probes),
    };
    let status = if conversion.is_faithful() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    match flags.output.output {
        Format::Json => flags.output.print(&conversion, |_, _| {})?,
        Format::Text => output::write(manifests.as_bytes())?,
    }
    output::aside(|text| conversion.render(text));
    Ok(status)
}

impl ParentFlags {
    /// A Gateway that is not in the source could be anyone's. A class that is not there goes by its name.
    fn is_postern(&self, store: &Store, options: &Options) -> bool {
        let body = |kind, key: &NamespacedName| store.resource(kind, key).map(|resource| &resource.body);
        let class = match self.gateway.as_ref().map(|key| body(Kind::Gateway, key)) {
            Some(Some(Body::Gateway(gateway))) => &gateway.gateway_class_name,
            Some(_) => return false,
            None => &self.gateway_class,
        };
        match body(Kind::GatewayClass, &NamespacedName::new("", class.clone())) {
            Some(Body::Class(class)) => compiler::convert::is_postern(&class.controller_name, options),
            _ => &**class == "postern",
        }
    }

    fn parent(&self, translation: &Translation) -> Parent {
        if let Some(gateway) = self.gateway.clone() {
            return Parent::Existing {
                gateway,
                http: self.http_listener.clone(),
                https: self.https_listener.clone(),
            };
        }
        let namespaces = BTreeSet::from_iter(translation.rule_sets.iter().map(|set| &*set.owner.namespace));
        let namespace = namespaces.first().filter(|_| namespaces.len() == 1).map_or("default", |only| only);
        let gateway = self.new_gateway.clone().unwrap_or_else(|| NamespacedName::new(namespace, "ingress"));
        Parent::New { gateway, class: self.gateway_class.to_string() }
    }
}

fn name(text: &str) -> Result<Name, &'static str> {
    is_dns_name(text).then(|| text.into()).ok_or("write a name in lower case, such as `public`")
}
