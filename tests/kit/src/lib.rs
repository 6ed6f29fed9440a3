//! Backends, clients and a real cluster for postern's tests and benchmarks.
