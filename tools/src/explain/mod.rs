//! Where one request goes, and why. Nothing is sent.

pub mod binds;
mod competitors;
mod driver;
mod explanation;
mod model;
pub mod near_misses;
pub mod policies;
mod ports;
mod query;
mod text;
mod views;
pub mod words;

use std::net::IpAddr;

use clap::Args;
pub use competitors::unmet;
use compiler::NamespacedName;
pub use explanation::{Explanation, Outcome};
use http::Method;
pub use model::{Model, Trace};
pub use query::{Protocol, Query};
pub use text::render;
pub use views::{Header, ListenerView, RuleView};

/// A request as a person gives it, on the command line or to the admin port.
#[derive(Args, Default)]
pub struct Question {
    /// Such as https://shop.example.com/cart?id=7
    url: String,

    /// The request's method [default: GET]
    #[arg(short = 'X', long, value_name = "METHOD")]
    method: Option<String>,

    /// A header, as `Name: value`. Repeatable
    #[arg(short = 'H', long = "header", value_name = "HEADER")]
    headers: Vec<String>,

    /// The address that the request comes from, for address lists
    #[arg(long, value_name = "IP")]
    client: Option<String>,

    /// The subject of the client's certificate, such as `CN=billing`. A valid one is assumed wherever one is asked for
    #[arg(long, value_name = "DN")]
    client_subject: Option<String>,

    /// The Gateway at whose address the request arrives [default: the address that has its host]
    #[arg(long, value_name = "NS/NAME")]
    gateway: Option<String>,
}

impl Question {
    /// From a URL's query: `url`, and any of `method`, `header`, `client`, `client_subject` and `gateway`.
    pub fn decode(query: &str) -> Self {
        let mut question = Self::default();
        for (name, value) in
            form_urlencoded::parse(query.as_bytes()).into_owned().filter(|(_, value)| !value.is_empty())
        {
            match &*name {
                "url" => question.url = value,
                "method" => question.method = Some(value),
                "header" => question.headers.push(value),
                "client" => question.client = Some(value),
                "client_subject" => question.client_subject = Some(value),
                "gateway" => question.gateway = Some(value),
                _ => {}
            }
        }
        question
    }

    pub fn answer(&self, mut model: Model) -> Result<Explanation, String> {
        model.gateway = self.gateway()?;
        binds::check_gateway(&model.spec, model.gateway.as_ref())?;
        Ok(model.explain(&self.query()?))
    }

    pub fn gateway(&self) -> Result<Option<NamespacedName>, String> {
        self.gateway.as_deref().map(binds::parse_gateway).transpose()
    }

    pub fn query(&self) -> Result<Query, String> {
        let method = self.method.as_deref().unwrap_or("GET");
        let method = Method::try_from(method)
            .map_err(|_| format!("{method:?} is not a method; write one such as `POST`"))?;
        let mut query = Query::parse(method, &self.url)?;
        self.headers.iter().try_for_each(|header| query.add_header(header))?;
        let address =
            |text: &String| text.parse::<IpAddr>().map_err(|_| format!("{text:?} is not an IP address"));
        query.client = self.client.as_ref().map(address).transpose()?;
        query.client_subject.clone_from(&self.client_subject);
        Ok(query)
    }

    pub fn encode(&self) -> String {
        let optional = [
            ("method", &self.method),
            ("client", &self.client),
            ("client_subject", &self.client_subject),
            ("gateway", &self.gateway),
        ];
        form_urlencoded::Serializer::new(String::new())
            .append_pair("url", &self.url)
            .extend_pairs(optional.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?))))
            .extend_pairs(self.headers.iter().map(|header| ("header", header)))
            .finish()
    }
}
