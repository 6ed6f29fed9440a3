//! postern's proxy half: a [`spec::Spec`] in, traffic served. It knows nothing of Kubernetes or dialects.

pub mod spec;
