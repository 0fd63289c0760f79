#include "client/cli/doctor/report.h"

#include <stdarg.h>
#include <string.h>

#include "common/memory.h"
#include "common/net/tls.h"
#include "common/text.h"

enum {
    DAY = 24 * 60 * 60,
    NOTICE = 30 * DAY,
};

#define RENEW                                                                                 \
    "renew it with `tensorctl cert renew NAME`, or at your own CA; copy it to its host, and " \
    "reload a worker"

static const char *const verdict_names[] = {"ok", "warning", "problem"};

td_report td_report_new(bool json)
{
    static const td_grid_column none[] = {{NULL}};
    return (td_report){json ? td_grid_new(none, TD_GRID_JSON_LIST) : NULL};
}

/* Workers have a say in these texts. */
static void print_line(const char *label, const char *subject, const char *text)
{
    TD_AUTO_FREE char *line =
        td_format("%-7s  %s%s%s", label, subject ? subject : "", subject ? ": " : "", text);
    td_print_visible(stdout, line, false);
    putchar('\n');
    fflush(stdout);
}

/* Messages from elsewhere often start with their subject already. */
static const char *without_subject(const char *message, const char *subject)
{
    size_t length = subject ? strlen(subject) : 0;
    bool named = subject && strncmp(message, subject, length) == 0 &&
                 strncmp(message + length, ": ", 2) == 0;
    return named ? message + length + 2 : message;
}

void td_report_add(td_report *report, td_finding finding, const char *format, ...)
{
    char text[TD_ERROR_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    const char *message = without_subject(text, finding.subject);
    report->counts[finding.verdict]++;
    if (!report->json) {
        print_line(verdict_names[finding.verdict], finding.subject, message);
        if (finding.fix)
            print_line("", "fix", finding.fix);
        return;
    }
    td_grid_row(report->json);
    td_grid_text(report->json, "level", verdict_names[finding.verdict]);
    td_grid_text(report->json, "check", finding.check);
    td_grid_text(report->json, "subject", finding.subject);
    td_grid_text(report->json, "message", message);
    td_grid_text(report->json, "fix", finding.fix);
}

void td_report_finish(td_report *report)
{
    if (report->json)
        td_grid_print(report->json);
    td_grid_cleanup(&report->json);
    report->json = NULL;
}

void td_report_expiry(td_report *report, const char *subject, const char *name, time_t end)
{
    td_finding finding = end - time(NULL) < NOTICE ? TD_FOUND_WARNING("certificate", subject, RENEW)
                                                   : TD_FOUND_OK("certificate", subject);
    td_report_add(report, finding, "the certificate of %s is good for %lld more days, until %s",
                  name, (long long)(end - time(NULL)) / DAY, td_date_text(end).text);
}

const char *td_report_remedy(const char *message, const char *otherwise)
{
    static const struct {
        const char *sign, *remedy;
    } remedies[] = {
        {"CA that expired", "check the clock; if it is right, make a new CA and new certificates"},
        {"expired", RENEW},
        {"revoked", "issue a new one with `tensorctl cert issue`, and copy it to its host"},
        {"not valid", "set both hosts' clocks: `timedatectl set-ntp true`"},
        {"chmod", "make the key private with `chmod 600`; if others may have read it, revoke it"},
        {"permission denied", "run this as the file's owner, or correct its owner with `chown`"},
        {" CA", "give all hosts the same CA file, and certificates that this CA has signed"},
        {"cannot resolve", "correct the host name in the cluster file, or add it to DNS"},
        {"connection refused",
         "start the worker (`systemctl status tensord@NAME`); if it runs, compare its `listen` "
         "with the address in the cluster file"},
        {"max-connections", "close idle clients, or raise the worker's max-connections"},
        {"protocol", "install the same version of tensord everywhere"},
    };
    for (size_t i = 0; i < TD_COUNT(remedies); i++) {
        if (strstr(message, remedies[i].sign))
            return remedies[i].remedy;
    }
    return otherwise;
}
