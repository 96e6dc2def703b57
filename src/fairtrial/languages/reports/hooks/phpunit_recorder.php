<?php
// Prepended to every PHP script of a verifier. It has PHPUnit write a JUnit report, and when PHPUnit ends, records
// the report in the format that reports/recording.py reads. It prints nothing.
(static function () {
    $arguments = $_SERVER['argv'] ?? [];
    if (!preg_match('~(^|/)phpunit[\d.-]*(\.phar)?$~', $arguments[0] ?? '')) {
        return;
    }
    // PHPUnit writes only one such report, so a task that asks for its own is left alone.
    $settings = implode(' ', $arguments);
    foreach (array_merge(glob('phpunit*.xml*'), preg_grep('~\.xml(\.dist)?$~', $arguments)) as $file) {
        $settings .= @file_get_contents(preg_replace('~^--[\w-]+=~', '', $file));
    }
    if (preg_match('~junit|--no-logging~', $settings)) {
        return;
    }

    $pids = [getmypid()];
    while ($stat = @file_get_contents('/proc/' . end($pids) . '/stat')) {
        $pids[] = explode(' ', strrchr($stat, ')'))[2];
    }
    $record = static function ($event, $text) use ($pids) {
        @file_put_contents('@RECORDING@', "$pids[0] $event " . strtr($text, "\n", ' ') . "\n", FILE_APPEND);
    };
    $record('begin', 'phpunit ' . implode(' ', $pids));

    $report = '@SCRATCH@/' . $pids[0] . '.xml';
    array_splice($_SERVER['argv'], 1, 0, ['--log-junit', $report]);
    $_SERVER['argc'] += 2;
    register_shutdown_function(static function () use ($record, $report) {
        $document = new DOMDocument();
        if (@filesize($report) && @$document->load($report, LIBXML_PARSEHUGE)) {
            foreach ($document->getElementsByTagName('testcase') as $case) {
                $status = $case->getElementsByTagName('skipped')->length ? 'skipped' : 'passed';
                if ($case->getElementsByTagName('failure')->length || $case->getElementsByTagName('error')->length) {
                    $status = 'failed';
                }
                $record($status, ltrim($case->getAttribute('classname') . '.', '.') . $case->getAttribute('name'));
            }
        }
        @unlink($report);
        $record('end', '0');
    });
})();
