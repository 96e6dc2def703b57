<?php
// Prepended to every PHP script of a quiet verifier. It has PHPUnit write a JUnit report.
if (preg_match('~(^|/)phpunit[\d.-]*(\.phar)?$~', $_SERVER['argv'][0] ?? '')) {
    array_splice($_SERVER['argv'], 1, 0, ['--log-junit', '/.fairtrial/reports/' . uniqid() . '.xml']);
    $_SERVER['argc'] += 2;
}
