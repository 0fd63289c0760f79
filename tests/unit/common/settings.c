/* INI files, cluster files and addresses. */
#include <sys/stat.h>
#include <unistd.h>

#include "common/cluster.h"
#include "common/ini.h"
#include "tests/unit/common/fixture.h"

static td_status read_cluster(const char *text, td_cluster **cluster, td_error *err)
{
    WRITE_TEXT("c.ini", text);
    return td_cluster_read("c.ini", cluster, err);
}

static void expect_sample(const char *path)
{
    td_cluster *cluster;
    td_error err;
    ASSERT_OK(td_cluster_read(path, &cluster, &err));
    ck_assert_str_eq(cluster->ca, "clé #1.pem");
    ck_assert_uint_eq(cluster->count, 2);
    ck_assert_str_eq(cluster->workers[0].name, "W0");
    ck_assert_str_eq(cluster->workers[0].address, "[::1]:7000");
    ck_assert_str_eq(cluster->workers[1].address, "b:1");
    td_cluster_free(cluster);
}

static const char *const spellings[] = {
    "[cluster]\nca = 'clé #1.pem'\n[worker W0]\naddress = [::1]:7000\n[worker w1]\naddress = b:1\n",
    "\ufeff[cluster]\r\nca=\"clé #1.pem\"\r\n[worker W0]\r\naddress=[::1]:7000\r\n"
    "[worker w1]\r\naddress=b:1",
    "[cluster]\rca = 'cl\xe9 #1.pem'\r[worker W0]\raddress = [::1]:7000\r[worker "
    "w1]\raddress=b:1\r",
    "# ours\n\n  [ Cluster ] ; all\n\tCA : “clé #1.pem” # note\n[WORKER \t \"W0\"]\n"
    "    Address\u00a0=\u00a0[::1]:7000\u00a0 ; first\n;address = x\n[worker w1]\n  address: b:1 "
    "\n",
    "[worker W0]\naddress = [::1]:7000\n[cluster]\nca = 'clé #1.pem'\n[worker w1]\naddress = b:1\n",
};

START_TEST(every_spelling_gives_the_same_cluster)
{
    WRITE_TEXT("c.ini", spellings[_i]);
    expect_sample("c.ini");
}

START_TEST(utf16_gives_the_same_cluster)
{
    static const uint16_t text[] = u"\ufeff[cluster]\r\nca = 'clé #1.pem'\r\n[worker W0]\r\n"
                                   u"address = [::1]:7000\r\n[worker w1]\r\naddress = b:1\r\n";
    write_file("c.ini", text, sizeof text - sizeof text[0]);
    expect_sample("c.ini");
}

START_TEST(long_lines_and_names_stay_whole)
{
    TD_AUTO_FREE char *text =
        td_format("[cluster]\nca = /%03000d#;x\n[worker w%062d]\naddress = a:1\n", 1, 2);
    td_cluster *cluster;
    td_error err;
    ASSERT_OK(read_cluster(text, &cluster, &err));
    ck_assert_uint_eq(strlen(cluster->ca), 3004);
    ck_assert_uint_eq(strlen(cluster->workers[0].name), TD_WORKER_SIZE - 1);
    td_cluster_free(cluster);
}

START_TEST(paths_are_relative_to_the_file)
{
    ck_assert_int_eq(mkdir("etc", 0700), 0);
    setenv("HOME", "/home/me", 1);
    WRITE_TEXT("etc/c.ini", "[cluster]\nca = ca.pem\ncertificate = /me.pem\nkey = ~/me.key\n"
                            "[worker gpu0]\naddress = a:1\n");
    td_cluster *cluster;
    td_error err;
    ASSERT_OK(td_cluster_read("etc/c.ini", &cluster, &err));
    ck_assert_str_eq(cluster->ca, "etc/ca.pem");
    ck_assert_str_eq(cluster->certificate, "/me.pem");
    ck_assert_str_eq(cluster->key, "/home/me/me.key");
    size_t index = 9;
    ASSERT_OK(td_cluster_find(cluster, "gpu0", &index, &err));
    ck_assert_uint_eq(index, 0);
    ASSERT_FAILS(td_cluster_find(cluster, "gpu1", &index, &err), TD_NOT_FOUND,
                 "no worker 'gpu1' in etc/c.ini; did you mean 'gpu0'?");
    td_cluster_free(cluster);
}

static const char *const mistakes[][2] = {
    {"", "c.ini: [cluster] has no 'ca'"},
    {"ca = a\n", "c.ini:1: 'ca' needs [cluster]"},
    {"[cluster]\n\ncertifcate = a\n",
     "c.ini:3: unknown key 'certifcate'; did you mean 'certificate'?"},
    {"[worker w0]\nadress = a:1\n", "c.ini:2: unknown key 'adress'; did you mean 'address'?"},
    {"[w0]\n", "c.ini:1: unknown section [w0]; expected [cluster] or [worker NAME]"},
    {"[cluster\n", "c.ini:1: expected '[section]'"},
    {"[cluster]\nca\n", "c.ini:2: expected 'key = value', not 'ca'"},
    {"[cluster]\nca = ; none\n", "c.ini:2: 'ca' needs the path"},
    {"[cluster]\nca = \"a\n", "c.ini:2: the quotes in \"a must"},
    {"[cluster]\nca = a\n[Cluster]\nCA = b\n", "c.ini:4: 'ca' is already set on line 2"},
    {"[cluster]\nca = a\nkey = b\n", "has no 'certificate' to go with its 'key'"},
    {"[cluster]\nca = a\n[worker w0]\n", "[worker w0] has no 'address'"},
    {"[worker w0]\n[worker w0]\n", "c.ini:2: worker 'w0' is listed twice"},
    {"[worker 0]\n", "c.ini:1: '0' is not a worker's name"},
    {"[worker w0]\naddress = a\n", "c.ini:2: 'a' is not an address"},
};

START_TEST(a_mistake_is_named)
{
    td_cluster *cluster;
    td_error err;
    ASSERT_FAILS(read_cluster(mistakes[_i][0], &cluster, &err), TD_INVALID, mistakes[_i][1]);
}

START_TEST(a_file_that_cannot_be_read_is_named)
{
    td_cluster *cluster;
    td_error err;
    ASSERT_FAILS(td_cluster_read("no.ini", &cluster, &err), TD_NOT_FOUND, "no.ini: no such file");
    ASSERT_FAILS(td_cluster_read(".", &cluster, &err), TD_INVALID, "is a directory");
    WRITE_TEXT("big.ini", "");
    ck_assert_int_eq(truncate("big.ini", 5 << 20), 0);
    ASSERT_FAILS(td_cluster_read("big.ini", &cluster, &err), TD_LIMIT, "limit of 4 MiB");
}

static td_status refuse_entry(void *owner, const char *section, const char *key, const char *value,
                              td_error *err)
{
    return td_fail(err, TD_LIMIT, "<%s|%s|%s>", section, key, value);
}

START_TEST(keys_are_normalised_and_the_first_failure_stops)
{
    WRITE_TEXT("d.ini", "[empty]\n[Limits]\nMax_Memory = 1 GiB\nnonsense\n");
    td_error err;
    ASSERT_FAILS(td_ini_read("d.ini", refuse_entry, NULL, &err), TD_LIMIT,
                 "d.ini:3: <limits|max-memory|1 GiB>");
}

START_TEST(addresses_are_checked)
{
    static const char *const good[] = {"a:0", "10.0.0.1:65535", "gpu_1.example.:1", "[::1]:7",
                                       "[fe80::1%eth0]:7"};
    static const char *const bad[][2] = {
        {"a", "no port"},           {"a:", "no port"},          {"[::1]", "no port"},
        {":1", "no host"},          {"a:65536", "up to 65535"}, {"a:-1", "up to 65535"},
        {"::1:7", "needs bracket"}, {"[a]:7", "IPv6 address"},  {"a b:7", "letters"},
        {"tcp://a:7", "no scheme"},
    };
    td_error err;
    for (size_t i = 0; i < TD_COUNT(good); i++)
        ASSERT_OK(td_address_check(good[i], &err));
    for (size_t i = 0; i < TD_COUNT(bad); i++)
        ASSERT_FAILS(td_address_check(bad[i][0], &err), TD_INVALID, bad[i][1]);
}

START_TEST(a_port_in_use_is_named)
{
    td_error err;
    int first;
    int second;
    char address[TD_ADDRESS_SIZE];
    ASSERT_OK(td_address_listen("127.0.0.1:0", &first, &err));
    ASSERT_OK(td_address_of(first, address, &err));
    ASSERT_FAILS(td_address_listen(address, &second, &err), TD_FAILED, address);
    ck_assert_ptr_nonnull(strstr(err.message, "already in use"));
    close(first);
}

Suite *settings_suite(void)
{
    Suite *suite = suite_create("settings");
    TCase *tests = case_in_folder(suite);
    tcase_add_loop_test(tests, every_spelling_gives_the_same_cluster, 0, TD_COUNT(spellings));
    tcase_add_test(tests, utf16_gives_the_same_cluster);
    tcase_add_test(tests, long_lines_and_names_stay_whole);
    tcase_add_test(tests, paths_are_relative_to_the_file);
    tcase_add_loop_test(tests, a_mistake_is_named, 0, TD_COUNT(mistakes));
    tcase_add_test(tests, a_file_that_cannot_be_read_is_named);
    tcase_add_test(tests, keys_are_normalised_and_the_first_failure_stops);
    tcase_add_test(tests, addresses_are_checked);
    tcase_add_test(tests, a_port_in_use_is_named);
    return suite;
}
