<?php
// A backend that creates a generation and hands its token to the browser.
//
// TIDEWIRE_URL=... TIDEWIRE_API_KEY=... php -S 127.0.0.1:3000 examples/php/index.php

if ($_SERVER['REQUEST_METHOD'] !== 'POST') {
    readfile(__DIR__ . '/../page/index.html');
    return;
}

// Check who the user is here: whoever reaches this route spends your tokens.
$tidewire = getenv('TIDEWIRE_URL');
$reply = file_get_contents("$tidewire/v1/generations", false, stream_context_create(['http' => [
    'method' => 'POST',
    'header' => ['Authorization: Bearer ' . getenv('TIDEWIRE_API_KEY'), 'Content-Type: application/json'],
    'ignore_errors' => true,
    'content' => json_encode([
        'request' => [
            'model' => 'claude-sonnet-5-6',
            'max_tokens' => 1024,
            'messages' => [['role' => 'user', 'content' => $_POST['question']]],
        ],
        'viewer' => ['can_cancel' => true, 'view' => 'text'],
    ]),
]]));
$generation = json_decode($reply, true);

header('Content-Type: application/json');
if (isset($generation['ws_url'])) {
    echo json_encode(['ws_url' => $generation['ws_url'], 'client_url' => "$tidewire/static/client/index.js"]);
} else {
    http_response_code(502);
    echo $reply;
}
