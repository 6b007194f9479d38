version: 1
cases:
  - name: a gold member's three economy bags are free
    roles: [customer]
    user: ana
    tool: book_reservation
    args: &trip
      user_id: ana
      cabin: economy
      passengers: [{first_name: Ana}]
      payment_methods: [{payment_id: credit_card_1}]
      total_baggages: 3
      nonfree_baggages: 0
    facts: {lookup.member.membership: gold}
    expect: allow
  - name: a regular member pays for two of them
    roles: [customer]
    user: ana
    tool: book_reservation
    args: *trip
    facts: {lookup.member.membership: regular}
    expect: deny
    reason: paid bags
  - name: any trip can be cancelled on the day that it was booked
    roles: [customer]
    user: ana
    tool: cancel_reservation
    facts:
      now: "2027-03-02T08:00:00Z"
      lookup.booking: &booking
        user_id: ana
        created_at: "2027-03-01T09:00:00Z"
        cabin: basic_economy
        insurance: "no"
        origin: SFO
        destination: JFK
        passengers: 2
        total_baggages: 1
        flights: &direct [{origin: SFO, destination: JFK, status: available}]
    expect: allow
  - name: two hours later it cannot
    roles: [customer]
    user: ana
    tool: cancel_reservation
    facts: {now: "2027-03-02T10:00:00Z", lookup.booking: *booking}
    expect: deny
    reason: After 24 hours
  - name: nobody cancels another customer's trip
    roles: [customer]
    user: bo
    tool: cancel_reservation
    facts: {now: "2027-03-02T08:00:00Z", lookup.booking: *booking}
    expect: deny
    reason: their own reservations
  - name: basic economy can change its cabin
    roles: [customer]
    user: ana
    tool: update_reservation_flights
    args: {cabin: economy, payment_id: gift_card_1}
    facts: {lookup.booking: *booking, lookup.new_flights: *direct}
    expect: allow
  - name: a change cannot move the destination
    roles: [customer]
    user: ana
    tool: update_reservation_flights
    args: {payment_id: gift_card_1}
    facts:
      lookup.booking: *booking
      lookup.booking.cabin: economy
      lookup.new_flights: [{origin: SFO, destination: EWR, status: available}]
    expect: deny
    reason: the destination
  - name: a bag can be added
    roles: [customer]
    user: ana
    tool: update_reservation_baggages
    args: {total_baggages: 3, nonfree_baggages: 1}
    facts: {lookup.booking: *booking, lookup.member.membership: silver}
    expect: allow
  - name: a passenger can be replaced
    roles: [customer]
    user: ana
    tool: update_reservation_passengers
    args: {passengers: [{first_name: Ana}, {first_name: Cy}]}
    facts: {lookup.booking: *booking}
    expect: allow
  - name: a delay is worth 50 a passenger
    roles: [customer]
    user: ana
    tool: send_certificate
    args: {user_id: ana, amount: 100}
    facts:
      lookup.member: {membership: gold, reservations: [{passengers: 2, flights: [{status: delayed}]}]}
    expect: allow
