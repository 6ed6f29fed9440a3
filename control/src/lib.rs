//! postern's control half: Kubernetes objects in, a Spec out.
