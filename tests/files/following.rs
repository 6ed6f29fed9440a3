//! `--manifests` follows its files however they change, and keeps the last good table.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::Path;

use testkit::{Backend, Proxy, documents, ingress, tempdir, write_atomically};

use crate::postern;

#[tokio::test]
async fn files_in_a_folder_can_be_added_edited_in_place_and_removed() {
    let (folder, [one, two]) = (tempdir().unwrap(), ["one", "two"].map(Backend::start));
    let proxy = follow(folder.path()).await;
    proxy.expect(["http://a.test/ -> 404"]).await;

    let file = folder.path().join("team/site.yml");
    write_atomically(&file, site_on(&one));
    proxy.expect_soon("http://a.test/ -> one").await;
    fs::write(&file, site_on(&two)).unwrap();
    proxy.expect_soon("http://a.test/ -> two").await;
    fs::remove_file(&file).unwrap();
    proxy.expect_soon("http://a.test/ -> 404").await;
}

#[tokio::test]
async fn a_broken_edit_is_reported_with_its_place_and_the_last_good_table_keeps_serving() {
    let (folder, [one, two]) = (tempdir().unwrap(), ["one", "two"].map(Backend::start));
    let file = folder.path().join("site.yaml");
    write_atomically(&file, site_on(&one));
    let proxy = follow(&file).await;

    write_atomically(&file, "apiVersion: v1\nkind: Service\nmetadata: name: broken\n");
    let complaint = proxy.process.logged("site.yaml:3").await;
    assert!(complaint.contains("WARN") || complaint.contains("ERROR"), "{complaint}");
    proxy.expect(["http://a.test/ -> one"]).await;
    assert!(proxy.is_ready().await);

    write_atomically(&file, site_on(&two));
    proxy.expect_soon("http://a.test/ -> two").await;
}

#[tokio::test]
async fn a_folder_can_be_replaced_and_is_then_still_followed() {
    let (root, [one, two]) = (tempdir().unwrap(), ["one", "two"].map(Backend::start));
    let [live, next, old] = ["live", "next", "old"].map(|name| root.path().join(name));
    write_atomically(live.join("site.yaml"), site_on(&one));
    write_atomically(next.join("site.yaml"), site_on(&two));
    let proxy = follow(&live).await;

    fs::rename(&live, old).unwrap();
    fs::rename(next, &live).unwrap();
    proxy.expect_soon("http://a.test/ -> two").await;
    write_atomically(live.join("site.yaml"), site_on(&one));
    proxy.expect_soon("http://a.test/ -> one").await;
}

/// The kubelet writes each version to a hidden folder, and swings the link `..data` to it.
#[tokio::test]
async fn a_mounted_config_map_is_read_once_and_followed() {
    let (mount, [one, two]) = (tempdir().unwrap(), ["one", "two"].map(Backend::start));
    let project = |version: &str, backend| {
        write_atomically(mount.path().join(version).join("site.yaml"), site_on(backend));
        symlink(version, mount.path().join("..data_tmp")).unwrap();
        fs::rename(mount.path().join("..data_tmp"), mount.path().join("..data")).unwrap();
    };
    project("..2026_01_01", &one);
    symlink("..data/site.yaml", mount.path().join("site.yaml")).unwrap();
    let proxy = follow(mount.path()).await;
    proxy.expect(["http://a.test/ -> one"]).await;

    project("..2026_01_02", &two);
    proxy.expect_soon("http://a.test/ -> two").await;
    assert_eq!(proxy.metrics().await.get("postern_diagnostics").unwrap_or_default(), 0.0);
}

#[tokio::test]
async fn standard_input_and_a_file_feed_one_table() {
    let (folder, app) = (tempdir().unwrap(), Backend::start("app"));
    let [piped, services] = ["piped", "services.yaml"].map(|name| folder.path().join(name));
    write_atomically(&piped, documents(crate::scenarios::site()));
    write_atomically(&services, documents(&app));
    let proxy = postern()
        .flags(&format!("--manifests - --manifests {}", services.display()))
        .start_with(|command| _ = command.stdin(File::open(piped).unwrap()))
        .await;
    proxy.ready().await;
    proxy.expect(["http://a.test/ -> app"]).await;

    write_atomically(&services, "# nothing\n");
    proxy.expect_soon("http://a.test/ -> 503").await;
}

pub async fn follow(path: &Path) -> Proxy {
    let proxy = postern().flags(&format!("--manifests {}", path.display())).start().await;
    proxy.ready().await;
    proxy
}

fn site_on(backend: &Backend) -> String {
    documents((ingress("site").host("a.test", [format!("Prefix / -> {}", backend.name())]), backend))
}
