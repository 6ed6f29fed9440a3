//! Random sets of Ingresses. The pools are small, so that hosts and paths often collide.

use fastrand::Rng;
use testkit::Ingress;

/// The last has no Service.
pub const SERVICES: [&str; 7] = ["s0", "s1", "s2", "s3", "s4", "s5", "missing"];
const HOSTS: [&str; 8] = ["a.test", "b.test", "c.test", "www.c.test", "*.w.test", "x.w.test", "*.test", ""];
const ALIASES: [&str; 6] = ["alias.test", "y.w.test", "*.deep.test", "shop.*", REGEX_ALIAS, "b.test"];
const REGEX_ALIAS: &str = r"~^n\d+\.w\.test$";
const LITERALS: [&str; 12] = [
    "/",
    "/",
    "/foo",
    "/foo",
    "/foo/",
    "/foo/bar",
    "/foo/bar/",
    "/Foo",
    "/bar/",
    "/a.b",
    "/api/v1",
    "/.well-known/acme-challenge/t",
];
const PATTERNS: [&str; 13] = [
    "",
    "/foo(/|$)(.*)",
    "/foo/(.*)",
    "/(.*)",
    "/?(.*)",
    "/api/v[0-9]+/(.*)",
    "/(?!foo)(.+)",
    "/foo/*",
    "/[a-z]{3}$",
    "/(foo|bar)/([^/]+)",
    "/bar|/v1",
    r"/foo/(\d+)",
    r"/.*\.png$",
];
const TARGETS: [&str; 12] = [
    "/",
    "/",
    "/$1",
    "/$1",
    "/$2",
    "/v2/$1/$2",
    "/foo",
    "/u$uri",
    "$2",
    "/x?a=1",
    "https://other.test/$1",
    "$scheme://other.test/x",
];

pub struct Manifest {
    pub namespace: &'static str,
    pub name: String,
    pub created: u8,
    pub annotations: Vec<(&'static str, &'static str)>,
    /// An empty host is a hostless rule.
    pub rules: Vec<(&'static str, Vec<Path>)>,
    pub default_backend: Option<&'static str>,
    /// Lists this host under `tls`, with a Secret that does not exist.
    pub tls: Option<&'static str>,
}

pub struct Path {
    pub kind: &'static str,
    pub text: &'static str,
    pub service: &'static str,
}

pub fn random_set(rng: &mut Rng) -> Vec<Manifest> {
    let mut aliases = ALIASES.to_vec();
    rng.shuffle(&mut aliases);
    (0..rng.usize(3..12)).map(|number| Manifest::random(rng, number, &mut aliases)).collect()
}

/// Whether an alias takes this Host, and a wildcard rule with TLS covers it too.
pub fn is_alias_under_tls_wildcard(set: &[Manifest], host: &str) -> bool {
    let host = host.trim_end_matches(":8080").trim_end_matches('.').to_lowercase();
    let alias = match &*host {
        "shop.w.test" => "shop.*",
        "n1.w.test" => REGEX_ALIAS,
        exact => exact,
    };
    let wildcard = format!("*.{}", host.split_once('.').unwrap_or_default().1);
    let covers = |manifest: &Manifest| {
        manifest.tls.is_some() && manifest.rules.iter().any(|(host, _)| *host == wildcard)
    };
    set.iter().any(|manifest| manifest.annotation("server-alias") == Some(alias)) && set.iter().any(covers)
}

pub fn pick<T: Copy>(rng: &mut Rng, pool: &[T]) -> T {
    pool[rng.usize(..pool.len())]
}

pub fn one_in(rng: &mut Rng, count: u8) -> bool {
    rng.u8(..count) == 0
}

impl Manifest {
    pub fn annotation(&self, name: &str) -> Option<&'static str> {
        self.annotations.iter().find(|(found, _)| *found == name).map(|(_, value)| *value)
    }

    pub fn ingress(&self) -> Ingress {
        let mut ingress =
            crate::annotated(&self.name, &self.annotations).namespace(self.namespace).created(self.created);
        for (host, paths) in &self.rules {
            let line = |Path { kind, text, service }: &Path| format!("{kind} {text} -> {service}");
            ingress = ingress.host(host, paths.iter().map(line));
        }
        let ingress = self.default_backend.into_iter().fold(ingress, Ingress::default_backend);
        self.tls.into_iter().fold(ingress, |ingress, host| ingress.tls("unissued", [host]))
    }

    fn random(rng: &mut Rng, number: usize, aliases: &mut Vec<&'static str>) -> Self {
        let count = pick(rng, &[0, 1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 2]);
        let hosts = rng.choose_multiple(HOSTS, count);
        let paths = |rng: &mut Rng| (0..rng.usize(1..4)).map(|_| Path::random(rng)).collect();
        let rules: Vec<_> = hosts.iter().map(|host| (*host, paths(rng))).collect();
        let offered = [
            (5, "rewrite-target", pick(rng, &TARGETS)),
            (9, "use-regex", "true"),
            (6, "ssl-redirect", "false"),
            (20, "force-ssl-redirect", "true"),
            (4, "preserve-trailing-slash", "true"),
            (15, "app-root", "/ui"),
            (25, "permanent-redirect", "https://new.test/home"),
            (30, "temporal-redirect", "https://new.test/later?a=1"),
            (15, "denylist-source-range", "0.0.0.0/0"),
        ];
        let chosen = offered.into_iter().filter(|(rarity, ..)| one_in(rng, *rarity));
        let mut annotations: Vec<_> = chosen.map(|(_, name, value)| (name, value)).collect();
        // ingress-nginx gives an alias that two hosts claim to either of them.
        if matches!(hosts[..], [host] if !host.is_empty()) && one_in(rng, 3) {
            annotations.extend(aliases.pop().map(|alias| ("server-alias", alias)));
        }
        if matches!(hosts[..], ["c.test" | "www.c.test"]) && one_in(rng, 2) {
            annotations.push(("from-to-www-redirect", "true"));
        }
        Self {
            namespace: pick(rng, &["shop", "blog"]),
            name: format!("i{number}"),
            created: rng.u8(..6),
            annotations,
            default_backend: (rules.is_empty() || one_in(rng, 3)).then(|| pick(rng, &SERVICES)),
            tls: one_in(rng, 10).then(|| pick(rng, &HOSTS[..7])),
            rules,
        }
    }
}

impl Path {
    fn random(rng: &mut Rng) -> Self {
        let (kind, text) = match one_in(rng, 3) {
            true => ("ImplementationSpecific", pick(rng, &PATTERNS)),
            false => {
                (pick(rng, &["Prefix", "Prefix", "Exact", "ImplementationSpecific"]), pick(rng, &LITERALS))
            }
        };
        Self { kind, text, service: pick(rng, &SERVICES) }
    }
}
